//! Keeps comments where their writer put them while tables and the items of lists come and go.

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{Array, DocumentMut, RawString, Table, Value};

use super::json::to_json;

fn written(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

fn text_above(table: &Table) -> &str {
    written(table.decor().prefix())
}

/// What a blank line parts from a table's header is about the file, not about the table.
pub fn detached(table: &Table) -> Option<(String, isize)> {
    let (comment, _) = text_above(table).rsplit_once("\n\n")?;
    Some((format!("{comment}\n"), table.position()?)).filter(|_| comment.contains('#'))
}

/// Puts a comment above the first table after `position`, or at the end.
pub fn put_back(document: &mut DocumentMut, comment: &str, position: isize) {
    struct EachTable<F>(F);
    impl<F: FnMut(&mut Table)> VisitMut for EachTable<F> {
        fn visit_table_mut(&mut self, table: &mut Table) {
            self.0(table);
            visit_mut::visit_table_mut(self, table);
        }
    }
    let mut later = Vec::new();
    EachTable(|table: &mut Table| later.extend(table.position().filter(|&at| at > position)))
        .visit_document_mut(document);
    let Some(next) = later.into_iter().min() else {
        return document.set_trailing(format!(
            "{comment}{}",
            document.trailing().as_str().unwrap_or_default()
        ));
    };
    let put_above = |table: &mut Table| {
        if table.position() == Some(next) {
            let above = format!("{comment}{}", text_above(table));
            table.decor_mut().set_prefix(above);
        }
    };
    EachTable(put_above).visit_document_mut(document);
}

/// Removes a value from its table. The lines of comment above it stay, as they may head its neighbours.
pub fn remove_below(document: &mut DocumentMut, keys: &[&str]) -> Option<()> {
    let (last, parents) = keys.split_last()?;
    let mut table = document.as_table_mut();
    for key in parents {
        table = table.get_mut(key)?.as_table_mut()?;
    }
    table.get(last)?.as_value()?;
    let (lines, _) = written(table.key(last)?.leaf_decor().prefix()).rsplit_once('\n')?;
    let comment = Some(format!("{lines}\n")).filter(|lines| lines.contains('#'))?;
    let next = (table.iter().skip_while(|(key, _)| key != last).skip(1))
        .find_map(|(key, item)| item.is_value().then(|| key.to_owned()));
    table.remove(last);
    let position = table.position().unwrap_or(0);
    match next.and_then(|next| table.key_mut(&next)) {
        Some(mut next) => {
            let above = format!("{comment}{}", written(next.leaf_decor().prefix()));
            next.leaf_decor_mut().set_prefix(above);
        }
        None => put_back(document, &comment, position),
    }
    Some(())
}

/// Moves tables that were added at the end of `before` below the comments that closed it.
pub fn append_below(document: &mut DocumentMut, before: &str) {
    let (closing, after) = (written(Some(document.trailing())), document.to_string());
    let added = before
        .strip_suffix(closing)
        .filter(|_| closing.contains('#'))
        .and_then(|body| Some(after.strip_suffix(closing)?.strip_prefix(body)?.trim_start()));
    if let Some(added) = added.filter(|added| added.starts_with('['))
        && let Ok(moved) = format!("{}\n\n{added}", before.trim_end()).parse()
    {
        *document = moved;
    }
}

/// An item of a list, with the text that leads up to it and the rest of its line.
struct Entry {
    above: String,
    value: Value,
    beside: String,
}

/// Gives a list new items. Those that it had keep their spelling, their lines and their comments.
pub fn relist(list: &mut Array, values: Vec<Value>) {
    let (opening, mut old, mut closing) = take_apart(list);
    let is_tall = closing.contains('\n') || old.iter().any(|entry| entry.above.contains('\n'));
    let line_start =
        old.iter().rev().find_map(|entry| Some(&entry.above[entry.above.rfind('\n')?..]));
    let new_line = line_start.unwrap_or("\n    ").to_owned();
    // Nothing may follow a comment on its line.
    let join = |first: &str, second: &str| match first.contains('#') && !second.starts_with('\n') {
        true => format!("{first}{new_line}{}", second.trim_start()),
        false => format!("{first}{second}"),
    };

    // Whole lines of comment, such as an item that is commented out, outlive the item below them.
    let is_same = |a: &Value, b: &Value| to_json(a) == to_json(b);
    let mut orphans = String::new();
    for entry in &mut old {
        entry.above = join(&std::mem::take(&mut orphans), &entry.above);
        if !values.iter().any(|value| is_same(value, &entry.value)) {
            entry.above.rsplit_once('\n').unwrap_or_default().0.clone_into(&mut orphans);
        }
    }
    closing = join(&orphans, &closing);

    let mut last_comment = opening;
    for value in values {
        let Entry { above, value, beside } =
            match old.iter().position(|entry| is_same(&entry.value, &value)) {
                Some(index) => old.remove(index),
                None => Entry { above: new_line.clone(), value, beside: String::new() },
            };
        list.push_formatted(value.decorated(join(&last_comment, &above), ""));
        last_comment = beside;
    }
    list.set_trailing(join(&last_comment, &closing));
    if !is_tall {
        list.fmt();
    }
}

/// Empties a list. Gives what stood beside its opening bracket, its items, and what led up to its end.
fn take_apart(list: &mut Array) -> (String, Vec<Entry>, String) {
    let mut entries: Vec<Entry> = Vec::new();
    let (mut opening, mut after_last) = (String::new(), "");
    let mut split = |gap: String, entries: &mut [Entry]| {
        let (beside, above) = gap.split_at(gap.find('\n').unwrap_or(0));
        beside.clone_into(entries.last_mut().map_or(&mut opening, |last| &mut last.beside));
        above.to_owned()
    };
    for value in list.iter() {
        let above = split([after_last, written(value.decor().prefix())].concat(), &mut entries);
        entries.push(Entry { above, value: value.clone(), beside: String::new() });
        after_last = written(value.decor().suffix());
    }
    let closing = split([after_last, written(Some(list.trailing()))].concat(), &mut entries);
    list.clear();
    (opening, entries, closing)
}

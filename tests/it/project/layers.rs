//! A module imports only from the rows below its own, as `docs/architecture.md` draws them.

use super::{files, root};

/// The names of the top-level modules in every `crate::…` path of some source.
fn imports(source: &str) -> Vec<&str> {
    let word =
        |text: &'_ str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let mut found = Vec::new();
    for path in source.split("crate::").skip(1) {
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                found.push(&path[..word(path)]);
                break;
            }
            if depth == 1 && "{,".contains(c) {
                let item = path[at + 1..].trim_start();
                found.push(&item[..word(item)]);
            }
        }
    }
    found
}

#[test]
fn no_module_imports_from_its_own_row_or_above() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let drawing = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let rows: Vec<Vec<&str>> =
        drawing.lines().map(|row| row.split_whitespace().collect()).collect();
    let row_of = |module: &str| rows.iter().position(|row| row.contains(&module));
    let mut wrong = Vec::new();
    for file in files(&root().join("src"), "rs") {
        let relative = file.strip_prefix(root().join("src")).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["bin", "lib", "main", "fuzz"].contains(&module) {
            continue;
        }
        let own = row_of(module).unwrap_or_else(|| panic!("{module} is not in the drawing"));
        let source = std::fs::read_to_string(&file).unwrap();
        let upward = imports(&source)
            .into_iter()
            .filter(|&used| used != module && row_of(used).is_some_and(|row| row <= own));
        wrong.extend(upward.map(|used| format!("{} imports {used}", relative.display())));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn imports_are_found_in_groups_too() {
    let source = "use crate::a::b; use crate::{c::{d, e}, f}; crate::g()";
    assert_eq!(
        imports(source).into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>(),
        ["a", "c", "f", "g"]
    );
}

//! Reduces HTML to light Markdown: headings, lists, tables, code and links, without the furniture.

use anyhow::{Result, ensure};
use scraper::node::Element;
use scraper::{ElementRef, Html, Node};
use url::Url;

const FURNITURE: &[&str] = &[
    "aside", "button", "canvas", "dialog", "footer", "head", "iframe", "nav", "noscript", "script",
    "select", "style", "svg", "template",
];
const PARAGRAPHS: &[&str] =
    &["article", "blockquote", "dl", "figure", "header", "hr", "ol", "p", "section", "table", "ul"];
const LINES: &[&str] = &["br", "caption", "dd", "details", "div", "dt", "form", "summary", "tr"];
/// Tags that valid pages leave open.
const SELF_ENDING: &[&str] = &[
    "area", "br", "col", "dd", "dt", "hr", "img", "input", "li", "link", "meta", "option", "p",
    "path", "source", "td", "th", "tr", "wbr",
];
/// Parsing takes time in the square of the depth.
const MAX_DEPTH: usize = 10_000;

/// The title and the text.
pub(super) fn extract(html: &str, base: &Url) -> Result<(String, String)> {
    ensure!(depth(html) <= MAX_DEPTH, "its tags are nested over {MAX_DEPTH} deep");
    let document = Html::parse_document(html);
    let root = document.root_element();
    let named =
        |name: &'static str| root.descendent_elements().filter(move |e| e.value().name() == name);
    let title = named("title").next().map(text_of).unwrap_or_default();
    let sole = |name| match named(name).take(2).collect::<Vec<_>>()[..] {
        [element] => Some(render(element, base)).filter(|text| !text.is_empty()),
        _ => None,
    };
    Ok((title, sole("main").or_else(|| sole("article")).unwrap_or_else(|| render(root, base))))
}

/// An element's text on one line.
pub(super) fn text_of(element: ElementRef) -> String {
    element.text().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Roughly how deep the tags go, without parsing.
fn depth(html: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    for tag in html.split('<').skip(1) {
        let (closes, tag) = tag.strip_prefix('/').map_or((false, tag), |rest| (true, rest));
        let name = tag.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        if name.len() > 1 && !SELF_ENDING.iter().any(|own| own.eq_ignore_ascii_case(name)) {
            depth = if closes { depth.saturating_sub(1) } else { depth + 1 };
            deepest = deepest.max(depth);
        }
    }
    deepest
}

fn render(root: ElementRef, base: &Url) -> String {
    let mut writer = Writer { base, text: String::new(), preformatted: 0, links: Vec::new() };
    // A stack rather than recursion, since the page decides the depth.
    let mut pending = vec![(*root, false)];
    while let Some((node, leaving)) = pending.pop() {
        match node.value() {
            Node::Text(text) => writer.words(text),
            Node::Element(element) if leaving => writer.close(element),
            Node::Element(element) if !is_furniture(element) => {
                writer.open(element);
                pending.push((node, true));
                pending.extend(node.children().rev().map(|child| (child, false)));
            }
            _ => {}
        }
    }
    writer.text.trim().to_owned()
}

fn is_furniture(element: &Element) -> bool {
    FURNITURE.contains(&element.name())
        || element.attr("hidden").is_some()
        || element.attr("aria-hidden") == Some("true")
        || matches!(element.attr("role"), Some("navigation" | "banner" | "contentinfo"))
}

fn heading_level(name: &str) -> Option<usize> {
    name.strip_prefix('h')?.parse().ok().filter(|level| (1..=6).contains(level))
}

struct Writer<'a> {
    base: &'a Url,
    text: String,
    preformatted: usize,
    /// Where the text of each open link starts.
    links: Vec<usize>,
}

impl Writer<'_> {
    fn words(&mut self, text: &str) {
        for character in text.chars() {
            if self.preformatted > 0 || !character.is_whitespace() {
                self.text.push(character);
            } else if !self.text.ends_with([' ', '\n']) {
                self.text.push(' ');
            }
        }
    }

    /// Makes the text end in at least `count` line breaks, unless it ends in a marker.
    fn breaks(&mut self, count: usize) {
        if self.text.ends_with("\n- ") || self.text.ends_with("| ") {
            return;
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        let present = self.text.bytes().rev().take(count).take_while(|&byte| byte == b'\n').count();
        self.text += &"\n".repeat(count - present);
    }

    fn open(&mut self, element: &Element) {
        self.separate(element.name());
        match element.name() {
            "a" => self.links.push(self.text.len()),
            "li" => self.text += "- ",
            "pre" => {
                self.text += "```\n";
                self.preformatted += 1;
            }
            "td" | "th" if !self.text.ends_with('\n') => self.words(" | "),
            name => {
                if let Some(level) = heading_level(name) {
                    self.text += &format!("{} ", "#".repeat(level));
                }
            }
        }
    }

    fn close(&mut self, element: &Element) {
        match element.name() {
            "a" => self.close_link(element),
            "pre" => {
                self.preformatted -= 1;
                self.breaks(1);
                self.text += "```";
            }
            _ => {}
        }
        self.separate(element.name());
    }

    fn close_link(&mut self, element: &Element) {
        let Some(start) = self.links.pop() else { return };
        let href =
            element.attr("href").filter(|href| !href.starts_with('#') && self.preformatted == 0);
        let target = href.and_then(|href| self.base.join(href).ok());
        let label = self.text.get(start..).unwrap_or_default();
        if let Some(target) = target.filter(|url| url.scheme().starts_with("http"))
            && !label.trim().is_empty()
        {
            let start = start + label.len() - label.trim_start_matches(['\n', ' ', '#']).len();
            let label = self.text.split_off(start);
            let words = label.trim_end();
            self.text += &format!("[{words}]({target}){}", &label[words.len()..]);
        }
    }

    fn separate(&mut self, name: &str) {
        if PARAGRAPHS.contains(&name) || name == "pre" || heading_level(name).is_some() {
            self.breaks(2);
        } else if LINES.contains(&name) || name == "li" {
            self.breaks(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(html: &str) -> Result<(String, String)> {
        extract(html, &"https://example.com/docs/".parse().unwrap())
    }

    #[test]
    fn structure_stays_and_furniture_goes() {
        let html = "<title> Tea &amp; cake </title><nav>Menu</nav><script>x()</script>\
            <h2>Brewing</h2><p>Use <b>hot</b>\n water, <a href=more>see more</a>.</p>\
            <ul><li><p>One</p><li>Two</ul><pre>a\n  b</pre><p hidden>Secret</p>\
            <table><tr><th>Tea<th>Min<tr><td>Oolong<td>3</table><footer>Legal</footer>";
        let text = "## Brewing\n\nUse hot water, [see more](https://example.com/docs/more).\n\n\
            - One\n\n- Two\n\n```\na\n  b\n```\n\nTea | Min\nOolong | 3";
        assert_eq!(read(html).unwrap(), ("Tea & cake".into(), text.into()));
    }

    #[test]
    fn the_main_part_is_taken_when_there_is_one() {
        assert_eq!(read("<div>Ads</div><main>Story</main>").unwrap().1, "Story");
        assert_eq!(read("<article>A</article><article>B</article>").unwrap().1, "A\n\nB");
    }

    #[test]
    fn endless_nesting_is_refused_before_it_is_parsed() {
        assert!(read(&"<div>".repeat(50_000)).unwrap_err().to_string().contains("nested"));
    }
}

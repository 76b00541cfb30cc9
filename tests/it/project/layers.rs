//! A module imports only from the rows below its own, as `docs/architecture.md` draws them; no
//! imports go round in a circle; and the wire protocol stays at the edge.

use super::imports::{Tree, circles};
use super::{files, root};

/// What may name the protocol's messages: its server and its clients.
const SPEAK_WIRE: [&str; 10] = [
    "acp/",
    "protocol/",
    "socket/",
    "cli/",
    "repl/",
    "tui/",
    "channel/",
    "bin/",
    "fuzz.rs",
    "gateway/dash/daemon/",
];

/// Each file's path under `src`, and its text.
fn sources() -> Vec<(String, String)> {
    let src = root().join("src");
    let read = |file: std::path::PathBuf| {
        let name = file.strip_prefix(&src).unwrap().to_str().unwrap().to_owned();
        (name, std::fs::read_to_string(file).unwrap())
    };
    files(&src, "rs").into_iter().map(read).collect()
}

fn tree(sources: &[(String, String)]) -> Tree<'_> {
    Tree::new(sources.iter().map(|(name, text)| (name.as_str(), text.as_str())))
}

fn top_module(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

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
    for (file, source) in sources() {
        let module = top_module(&file);
        if ["bin", "lib", "main", "fuzz"].contains(&module) {
            continue;
        }
        let own = row_of(module).unwrap_or_else(|| panic!("{module} is not in the drawing"));
        let upward = imports(&source)
            .into_iter()
            .filter(|&used| used != module && row_of(used).is_some_and(|row| row <= own));
        wrong.extend(upward.map(|used| format!("{file} imports {used}")));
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

#[test]
fn no_imports_go_round_in_a_circle() {
    let sources = sources();
    let found = circles(&tree(&sources).graph()).into_iter();
    let found = found.map(|(route, size)| format!("{} (among {size} files)", route.join(" -> ")));
    assert_eq!(found.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn only_the_socket_and_its_clients_name_the_wire_protocol() {
    let sources = sources();
    let mut users = tree(&sources).users_of("protocol/mod.rs", "wire");
    assert!(users.contains(&"protocol/client.rs"), "{users:?}");
    users.retain(|file| !SPEAK_WIRE.iter().any(|allowed| file.starts_with(allowed)));
    assert_eq!(users, [""; 0]);
}

#[test]
fn an_import_is_traced_to_the_file_that_defines_it_however_it_is_written() {
    let circles_with = |b: &str| {
        let files = [
            ("lib.rs", "mod m;"),
            ("m/mod.rs", "mod a; mod b; pub use a::A; pub use self::b::*;"),
            ("m/a.rs", "use super::B; pub struct A(B);"),
            ("m/b.rs", b),
        ];
        circles(&Tree::new(files).graph())
            .iter()
            .map(|(route, _)| route.join(" "))
            .collect::<String>()
    };
    for import in [
        "use super::A;",
        "use crate::m::{a::{self, A as Z}};",
        "use super::a; fn f() { a::A::new() }",
        "fn f(_: crate::m::A) {}",
        "mod inner { use super::super::A; }",
    ] {
        assert_eq!(
            circles_with(&format!("pub struct B; {import}")),
            "m/a.rs m/b.rs m/a.rs",
            "{import}"
        );
    }
    for innocent in [
        "// use super::A;",
        r##"const S: [&str; 2] = ["super::A", r#"" super::A"#];"##,
        "#[cfg(test)] mod tests { use crate::m::A; }",
    ] {
        assert_eq!(circles_with(&format!("pub struct B; {innocent}")), "", "{innocent}");
    }
}

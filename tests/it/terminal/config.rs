//! `crabtalk config` in a real terminal.

use crabtalk::protocol::{Request, Response, wire};

use super::tmux::Terminal;
use crate::support::server::{Reply, Server};
use crate::support::{Daemon, Home, Provider, assert_contains};

const WRITTEN_BY_HAND: &str = r#"# My settings
future_key = 'kept'

[system.crab]
model = "a"   # the good one

# At work
[providers.work]
models = [ "a", "b" ]
api_key = 'sk-0123456789abcdefghijklmn'
base_url = "http://127.0.0.1:1/v1"
weight = 1 # for now
"#;

fn open(home: &Home) -> Terminal<'_> {
    let terminal = Terminal::open(home, &["config"]);
    terminal.wait_for("[Providers]");
    terminal
}

#[test]
fn a_save_changes_only_what_was_edited_and_reloads_the_daemon() {
    let home = Home::new();
    home.write("config.toml", WRITTEN_BY_HAND);
    let daemon = Daemon::start(&home);
    let terminal = open(&home);
    assert!(!terminal.wait_for("****klmn").contains("sk-0123"));
    terminal.press("Enter Down Down Down Enter C-u 5 Enter Left Down Down a");
    terminal.wait_for("b ● active");
    let meanwhile = format!("{WRITTEN_BY_HAND}timeout = 9\n");
    home.write("config.toml", &meanwhile);
    terminal.press("C-s");
    terminal.wait_for("Saved, and the daemon has reloaded");
    assert_eq!(
        home.read("config.toml"),
        meanwhile.replace("weight = 1", "weight = 5").replace("model = \"a\"", "model = \"b\"")
    );
    let Ok(Response::Stats(stats)) = daemon.ask(Request::GetStats(wire::GetStats {})) else {
        panic!("no stats")
    };
    assert_eq!(stats.active_model, "b");
    terminal.press("q");
    terminal.expect_exit(0);
}

#[test]
fn a_provider_is_added_tested_and_given_a_model_from_its_list() {
    let provider = Provider::echo();
    let home = Home::new();
    let terminal = open(&home);
    terminal.press("n End Enter");
    terminal.enter("mine");
    terminal.press("Enter");
    terminal.enter("sk-typed");
    terminal.press("Down Enter");
    terminal.enter("localhost");
    terminal.wait_for("A URL starts with http://");
    terminal.press("C-u");
    terminal.enter(&(provider.server.url() + "/v1"));
    terminal.press("t");
    terminal.wait_for("mock-1, mock-2");
    terminal.press("m Down Down Enter C-s");
    assert!(!terminal.wait_for("Saved").contains("sk-typed"));
    assert_eq!(home.run(&["run", "--json", "hi"]).json()["model"], "mock-2");
    assert_eq!(provider.server.requests()[0].header("authorization"), "Bearer sk-typed");
}

#[test]
fn a_failed_connection_test_gives_the_reason() {
    let server =
        Server::start(|_| Reply::json(401, serde_json::json!({"error": {"message": "revoked"}})));
    let home = Home::new();
    home.write("config.toml", WRITTEN_BY_HAND.replace("http://127.0.0.1:1", &server.url()));
    let terminal = open(&home);
    terminal.press("t");
    terminal.wait_for("revoked");
}

#[test]
fn an_mcp_server_is_saved_only_once_it_is_whole() {
    let home = Home::new();
    home.write("local/CrabTalk.toml", "[agents.poet] # mine\n\n[mcps.old]\ncommand = 'x'\n");
    let terminal = open(&home);
    terminal.press("Tab d n");
    terminal.enter("files");
    terminal.press("C-s");
    terminal.wait_for("Not saved. The MCP server files: give it a `command` or a `url`");
    for (keys, text) in
        [("Enter", "npx"), ("Down Enter", "-y 'my files'"), ("Down Enter", "TOKEN=hunter2")]
    {
        terminal.press(keys);
        terminal.enter(text);
    }
    terminal.press("C-s");
    assert!(!terminal.wait_for("✓ Saved").contains("hunter2"));
    let files = "[mcps.files]\ncommand = \"npx\"\nargs = [\"-y\", \"my files\"]\nenv = { TOKEN = \"hunter2\" }\n";
    assert_eq!(home.read("local/CrabTalk.toml"), format!("[agents.poet] # mine\n\n{files}"));
}

#[test]
fn quitting_with_unsaved_changes_asks_first() {
    let home = Home::new();
    home.write("config.toml", WRITTEN_BY_HAND);
    for (answer, keeps_provider) in [("q", true), ("s", false)] {
        let terminal = open(&home);
        terminal.press("d q");
        terminal.wait_for("Unsaved changes");
        terminal.press(answer);
        terminal.expect_exit(0);
        assert_eq!(home.read("config.toml").contains("[providers.work]"), keeps_provider);
        assert_contains(home.read("config.toml"), "# My settings");
    }
}

#[test]
fn a_file_with_a_syntax_error_is_named_and_left_alone() {
    let home = Home::new();
    home.write("local/CrabTalk.toml", "[agents.poet]\nmcps = [\n");
    assert_contains(
        Terminal::open(&home, &["config"]).expect_exit(1).replace('\n', ""),
        "CrabTalk.toml:",
    );
    assert_eq!(home.read("local/CrabTalk.toml"), "[agents.poet]\nmcps = [\n");
}

#[test]
fn a_save_keeps_the_comments_in_a_list_and_drops_the_pins_of_a_deleted_provider() {
    let home = Home::new();
    let kept = "[provider.b]\nmodels = [\n  'm', # cheap\n]\n\n[pins]\n";
    home.write("config.toml", format!("[provider.a]\nmodels = ['m']\n{kept}m = 'a'\n"));
    let terminal = open(&home);
    terminal.press("d m n Enter C-s");
    terminal.wait_for("✓ Saved");
    assert_eq!(home.read("config.toml"), kept.replace("cheap\n", "cheap\n  \"n\",\n"));
}

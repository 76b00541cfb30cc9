//! A real terminal: tmux on a private socket, typed into and read like a screen.

use std::process::Command;
use std::time::Instant;

use crate::support::{DEADLINE, Home};

/// Runs the program, then reports its exit code and whether the terminal's modes are as before.
const WRAPPER: &str = r#"before=$(stty -g)
trap : INT
sh -c 'echo $$ > "$HOME/pid"; exec "$@"' sh "$@"
code=$?
[ "$before" = "$(stty -g)" ] && modes=restored || modes=changed
echo "[exit $code, $modes]"
exec cat"#;

pub struct Terminal<'a> {
    home: &'a Home,
    socket: tempfile::TempDir,
}

impl<'a> Terminal<'a> {
    /// `crabtalk` with these arguments, on 80 columns and 24 rows.
    pub fn open(home: &'a Home, args: &[&str]) -> Self {
        let terminal = Self { home, socket: tempfile::tempdir().unwrap() };
        let session = ["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", WRAPPER, "sh"];
        let options = ["set", "-g", "status", "off", ";"];
        terminal.tmux(&[&options[..], &session, &[env!("CARGO_BIN_EXE_crabtalk")], args].concat());
        terminal
    }

    /// The REPL, ready for its first message.
    pub fn repl(home: &'a Home) -> Self {
        let terminal = Self::open(home, &[]);
        terminal.wait_for_prompt();
        terminal
    }

    fn command(&self) -> Command {
        let mut command = self.home.program("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.socket.path().join("tmux"));
        command
    }

    #[track_caller]
    fn tmux(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output().expect("tmux is not installed");
        assert!(
            output.status.success(),
            "tmux {args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]);
    }

    /// Keys by tmux's names, separated by spaces.
    pub fn press(&self, keys: &str) {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
    }

    pub fn enter(&self, text: &str) {
        self.type_text(text);
        self.press("Enter");
    }

    pub fn paste(&self, text: &str) {
        self.tmux(&["set-buffer", "--", text, ";", "paste-buffer", "-p"]);
    }

    pub fn resize(&self, columns: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", "24"]);
    }

    /// The scrollback and the screen.
    pub fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-S", "-"]).trim_end().to_owned()
    }

    /// As `text`, with the escape codes of its colours.
    pub fn styled(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-e", "-S", "-"])
    }

    /// One of tmux's variables about the pane.
    pub fn variable(&self, name: &str) -> String {
        self.tmux(&["display", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    pub fn pid(&self) -> u32 {
        std::fs::read_to_string(self.home.user().join("pid")).unwrap().trim().parse().unwrap()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let text = self.text();
            if holds(&text) {
                return text;
            }
            let is_over = started.elapsed() > DEADLINE || text.contains("[exit ");
            assert!(!is_over, "never saw {what}; the terminal shows:\n{text}");
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, part: &str) -> String {
        self.wait_until(part, |text| text.contains(part))
    }

    #[track_caller]
    pub fn wait_for_prompt(&self) -> String {
        self.wait_until("the prompt", is_at_prompt)
    }

    /// Waits until the REPL has shown `part` and is ready for more.
    #[track_caller]
    pub fn settle_on(&self, part: &str) -> String {
        self.wait_until(part, |text| text.contains(part) && is_at_prompt(text))
    }

    /// Sends a message to `Provider::echo` and waits for its answer.
    #[track_caller]
    pub fn chat(&self, message: &str) -> String {
        self.enter(message);
        self.settle_on(&format!("You said: {message}"))
    }

    /// Waits for the program to end with `code`, and checks that it left the terminal usable.
    #[track_caller]
    pub fn expect_exit(&self, code: u8) -> String {
        let text = self.wait_for(&format!("[exit {code}, restored]"));
        assert_eq!(
            (self.variable("cursor_flag"), self.variable("alternate_on")),
            ("1".into(), "0".into())
        );
        text
    }
}

fn is_at_prompt(text: &str) -> bool {
    text.lines().last().is_some_and(|line| line == "›" || line.starts_with("› Ask anything"))
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

//! Plan mode.

use super::*;
use crate::support::{Answer, assert_contains};

#[test]
fn nothing_is_changed_by_any_route_until_the_plan_is_accepted() {
    for backend in ["", "landlock"] {
        let provider = Provider::echo();
        let home = Home::with(&provider, &format!("{TEAM}[permissions]\nmode = 'full'"));
        let home = home.env("CRABTALK_SANDBOX", backend);
        assert_contains(home.run(&["run", "--accept"]).failed(), "no plan to accept");
        sh(&home, "echo old > a");
        let planned = home.run(&["run", "--plan", &bash("cat a; echo new > a")]);
        assert_contains(&planned.stderr, "run --accept");
        let planning = provider.last_request();
        assert_contains(planning.to_string(), "Plan mode: nothing can be changed");
        assert_contains(text_of(messages(&planning).last().unwrap()), "old\n");

        home.run(&["--stop"]).ok();
        assert_contains(result(&home, &write("a")), "plan mode is on");
        let unsandboxed = r#"!bash {"command": "rm a", "unsandboxed": true}"#;
        assert_contains(result(&home, unsandboxed), "plan mode is on");
        run(&home, &delegate(&bash("rm a")));
        assert_eq!(sh(&home, "cat a"), "old\n");

        home.run(&["run", "--accept", &write("a")]).ok();
        let accepted = provider.last_request();
        assert_contains(accepted.to_string(), "Plan mode is over");
        assert_eq!(planning["tools"], accepted["tools"]);
        assert_eq!(messages(&planning), &messages(&accepted)[..4]);
        run(&home, &write("b"));
        assert_eq!(sh(&home, "cat a b"), "newnew");
        assert_contains(home.run(&["run", "--accept"]).failed(), "no plan to accept");
    }
}

#[test]
fn the_repls_plan_mode_outlives_a_compaction_and_returns_when_its_acceptance_is_undone() {
    let touch = |name: &str| [Answer::bash(&format!("touch {name}")), Answer::ok()];
    let answers = [Answer::text("The plan."), Answer::text("The gist.")].into_iter();
    let provider =
        Provider::scripted(answers.chain(["a", "b", "c", "d"].into_iter().flat_map(touch)));
    let home = Home::with(&provider, "");
    let input = "/plan tidy up\n/compact\nrevise it\n/accept\n/undo\nagain\n/plan off\ngo\n";
    let ran = home.run_with_input(&[], input);
    assert_contains(&ran.stderr, "remove   b");
    assert_eq!(ran.stderr.matches("/accept carries the plan out").count(), 3, "{ran:?}");
    assert_eq!(sh(&home, "ls"), "d\n");
}

//! `crabtalk model`, against a hub and a registry on loopback.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::hub::{Files, REPOSITORY, entry, hub, hub_with, ranged, sha256, user_of};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Home, Ran, assert_contains, wait_until};

const HALF: usize = 1 << 20;

/// Begins like a GGUF file, and differs with `name` and from place to place.
fn weights(name: &str) -> Vec<u8> {
    let filler: Vec<u8> = (0..=250).collect();
    [b"GGUF", name.as_bytes(), &filler.repeat(2 * HALF / 251)].concat()
}

fn files(names: &[&str]) -> Files {
    names.iter().map(|name| (name.to_string(), weights(name))).collect()
}

fn pull(home: &Home, name: &str) -> Ran {
    home.run(&["model", "pull", name])
}

fn is_download(request: &Request) -> bool {
    request.path.contains("/resolve/")
}

/// The content of each pulled model's file, by the model's name.
fn library(home: &Home) -> Vec<(String, Vec<u8>)> {
    let models = home.run(&["model", "list", "--json"]).json();
    let read = |model: &serde_json::Value| {
        let bytes = std::fs::read(model["path"].as_str().unwrap()).unwrap();
        (model["name"].as_str().unwrap().to_owned(), bytes)
    };
    models.as_array().unwrap().iter().map(read).collect()
}

#[test]
fn a_model_is_pulled_in_the_chosen_or_the_usual_quantisation_listed_and_removed() {
    let hub = hub(files(&["m-Q8_0.gguf", "m-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-F16.gguf"]));
    let home = user_of(&hub);
    assert_contains(home.run(&["model", "list"]).ok(), "No local models");
    assert_contains(pull(&home, REPOSITORY).ok(), "crabtalk --model test/model");
    pull(&home, "hf.co/test/model:q8_0").ok();
    let expected = [("test/model", "m-Q4_K_M.gguf"), ("test/model:q8_0", "m-Q8_0.gguf")];
    assert!(library(&home) == expected.map(|(name, file)| (name.to_owned(), weights(file))));
    assert_contains(pull(&home, "test/model:F16").failed(), "BF16, Q4_K_M, Q8_0");

    let requests = hub.requests().len();
    pull(&home, "TEST/model:Q8_0").ok();
    assert_eq!(hub.requests().len(), requests, "a model that is there needs no network");

    assert_contains(home.run(&["model", "rm", REPOSITORY]).ok(), "Removed test/model (4.19 MB)");
    assert_eq!(library(&home).len(), 1);
    assert_contains(home.run(&["model", "rm", REPOSITORY]).failed(), "not on this machine");
    assert_contains(home.run(&["model", "rm", ".."]).failed(), "not a model's name");
}

#[test]
fn an_interrupted_download_is_an_error_and_the_next_pull_resumes_it() {
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let hub = hub_with(files(&["m.gguf"]), move |request| match request.header("range") {
        _ if !is_download(request) || is_mended.load(Ordering::SeqCst) => None,
        "" => Some(Reply::stream("application/octet-stream", |body| {
            body.send(&weights("m.gguf")[..HALF])?;
            Err(io::Error::other("cut"))
        })),
        _ => Some(Reply::json(503, json!({}))),
    });
    let home = user_of(&hub);
    assert_contains(pull(&home, REPOSITORY).failed(), "pull again to resume");
    assert!(library(&home).is_empty());

    mended.store(true, Ordering::SeqCst);
    pull(&home, REPOSITORY).ok();
    assert_eq!(hub.requests().last().unwrap().header("range"), format!("bytes={HALF}-"));
    assert!(library(&home)[0].1 == weights("m.gguf"));
}

#[test]
fn a_pull_in_progress_keeps_out_a_second_and_survives_being_killed() {
    let stalled = AtomicBool::new(false);
    let hub = hub_with(files(&["m.gguf"]), move |request| match is_download(request) {
        // This server knows nothing of ranges, so the file has to start over.
        true if stalled.swap(true, Ordering::SeqCst) => {
            Some(Reply::new(200, "application/octet-stream", weights("m.gguf")))
        }
        true => Some(Reply::stream("application/octet-stream", |body| {
            body.send(&weights("m.gguf")[..HALF * 2 - 1000])?;
            body.wait_for_hang_up();
            Ok(())
        })),
        false => None,
    });
    let home = user_of(&hub);
    let mut first =
        home.command(&["model", "pull", REPOSITORY]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("part of the file", || {
        let files = std::fs::read_dir(home.path("models/test+model")).into_iter().flatten();
        files.flatten().any(|file| file.metadata().unwrap().len() > 0)
    });
    assert_contains(pull(&home, REPOSITORY).failed(), "being pulled already");
    first.kill().unwrap();
    first.wait().unwrap();
    pull(&home, REPOSITORY).ok();
    assert!(library(&home)[0].1 == weights("m.gguf"));
}

#[test]
fn a_wrong_checksum_a_foreign_file_and_a_missing_part_leave_no_model() {
    let swapped = hub_with(files(&["m.gguf"]), |request| {
        is_download(request).then(|| ranged(request, &weights("x.gguf")))
    });
    for (hub, reason) in [
        (swapped, "wrong checksum"),
        (hub(vec![("m.gguf".into(), b"<html>".to_vec())]), "not a GGUF file"),
        (hub(files(&["Q8_0/m-Q8_0-00002-of-00002.gguf"])), "only 1 of its 2 parts"),
        (hub(files(&["README.md"])), "neither GGUF files nor safetensors"),
    ] {
        let home = user_of(&hub);
        assert_contains(pull(&home, REPOSITORY).failed(), reason);
        let left = std::fs::read_dir(home.path("models/test+model")).into_iter().flatten();
        assert!(left.flatten().all(|file| file.file_name() == ".lock"), "{reason}");
    }
}

#[test]
fn a_gated_repository_needs_a_token_which_does_not_follow_a_redirect() {
    let store = Server::start(|request| ranged(request, &weights("m.gguf")));
    let location = format!("{}/signed", store.url());
    let hub = hub_with(files(&["m.gguf"]), move |request| {
        is_download(request).then(|| match request.header("authorization") {
            "Bearer hf_test" => Reply::json(302, json!({})).header("location", &location),
            _ => Reply::json(401, json!({})),
        })
    });
    assert_contains(pull(&user_of(&hub), REPOSITORY).failed(), "gated: accept its terms");
    pull(&user_of(&hub).env("HF_TOKEN", "hf_test"), REPOSITORY).ok();

    for (variables, file) in [
        (&[][..], ".cache/huggingface/token"),
        (&[("XDG_CACHE_HOME", "~/xdg")], "xdg/huggingface/token"),
        (&[("XDG_CACHE_HOME", "~/xdg"), ("HF_HOME", "~/hf")], "hf/token"),
        (&[("HF_HOME", "~/hf"), ("HF_TOKEN_PATH", "~/mine")], "mine"),
    ] {
        let home = variables.iter().fold(user_of(&hub), |home, (name, path)| home.env(name, path));
        home.write(home.user().join(file), "\u{feff}hf_test\r\n");
        pull(&home, REPOSITORY).ok();
    }
    assert!(store.requests().iter().all(|request| request.header("authorization").is_empty()));
}

#[test]
fn a_draft_head_is_never_taken_for_the_model() {
    let names = ["x-UD-Q4_K_XL.gguf", "MTP/mtp-x-Q4_0.gguf", "eagle3-x-Q4_K_M.gguf", "x-Q8_0.gguf"];
    let hub = hub(files(&names));
    let home = user_of(&hub);
    pull(&home, REPOSITORY).ok();
    assert!(library(&home)[0].1 == weights(names[0]));
    assert_contains(pull(&home, "test/model:Q4_0").failed(), "after a colon: Q4_K_XL, Q8_0");
}

#[test]
fn a_file_too_large_for_plain_http_is_refused_with_another_way_to_get_it() {
    let hub = Server::start(|_| {
        Reply::json(200, json!([{ "path": "m.gguf", "size": 50_000_000_001_u64 }]))
    });
    assert_contains(pull(&user_of(&hub), REPOSITORY).failed(), "`hf download test/model m.gguf`");
    assert!(!hub.requests().iter().any(is_download));
}

#[test]
fn a_model_too_large_for_the_disk_is_refused_before_any_download() {
    let part = |n| json!({ "path": format!("m-{n:05}-of-20000.gguf"), "size": 50_000_000_000_u64 });
    let hub = Server::start(move |request| match request.path.contains("cursor=2") {
        true => Reply::json(200, (1..=20_000).map(part).collect()),
        false => Reply::json(200, json!([entry("README.md", b"")]))
            .header("link", "<http://127.0.0.1:1/tree?cursor=2>; rel=\"next\""),
    });
    assert_contains(pull(&user_of(&hub), REPOSITORY).failed(), "needs 1.00 PB of disk space");
    assert!(!hub.requests().iter().any(is_download));
}

#[test]
fn an_ollama_name_is_pulled_from_the_registry() {
    let blob = weights("tiny");
    let digest = format!("sha256:{}", sha256(&blob));
    let registry =
        Server::start(move |request| match request.path.strip_prefix("/v2/library/tiny/") {
            Some("manifests/1b") => {
                let layer = |kind: &str, digest: &str| {
                    let kind = format!("application/vnd.ollama.image.{kind}");
                    json!({ "mediaType": kind, "digest": digest, "size": blob.len() })
                };
                Reply::json(
                    200,
                    json!({ "layers": [layer("license", "sha256:00"), layer("model", &digest)] }),
                )
            }
            Some(path) if path == format!("blobs/{digest}") => ranged(request, &blob),
            _ => Reply::json(404, json!({})),
        });
    let home = user_of(&registry);
    pull(&home, "tiny:1b").ok();
    assert!(library(&home) == [("tiny:1b".to_owned(), weights("tiny"))]);
    assert_contains(pull(&home, "tiny").failed(), "no such model or tag");
    assert_eq!(registry.requests().last().unwrap().path, "/v2/library/tiny/manifests/latest");
}

#[test]
fn a_search_shows_what_the_hub_finds_as_plain_text() {
    let hub = Server::start(|_| {
        Reply::json(200, json!([{ "id": "a/\u{1b}[2Jb-GGUF", "downloads": 12 }]))
    });
    let shown = user_of(&hub).run(&["model", "search", "c++", "&", "茶"]).ok();
    assert_contains(shown, "a/b-GGUF  12");
    assert_contains(&hub.requests()[0].path, "search=c%2B%2B+%26+%E8%8C%B6&filter=gguf");
}

#[test]
fn a_vision_projector_comes_with_its_model() {
    let hub =
        hub(files(&["m-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]));
    let home = user_of(&hub);
    pull(&home, REPOSITORY).ok();
    let models = home.run(&["model", "list", "--json"]).json();
    let projector = std::fs::read(models[0]["projector"].as_str().unwrap()).unwrap();
    assert!(projector == weights("mmproj-F16.gguf"));
}

#[test]
fn a_pull_that_fails_leaves_nothing_or_what_the_list_shows() {
    let refusing = hub_with(files(&["m.gguf"]), |request| {
        is_download(request).then(|| Reply::json(403, json!({})))
    });
    let home = user_of(&refusing);
    pull(&home, REPOSITORY).failed();
    assert_eq!(std::fs::read_dir(home.path("models")).unwrap().count(), 0);

    home.write("models/test+model@q8_0/m.gguf.0123.part", [0; 2000]);
    let listing = home.run(&["model", "list"]).ok();
    assert!(
        ["test/model:q8_0", "2.00 kB", "unfinished"].iter().all(|it| listing.contains(it)),
        "{listing}"
    );
    home.run(&["model", "rm", "test/model:q8_0"]).ok();
    assert_contains(home.run(&["model", "list"]).ok(), "No local models");
}

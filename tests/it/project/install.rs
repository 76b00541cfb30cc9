//! `curl … | sh` against a release of the built binaries, served on loopback.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::root;
use crate::support::server::{Reply, Server};
use crate::support::{Home, Ran, assert_contains};

#[derive(Clone, Copy)]
enum Fault {
    Cut,
    Corrupt,
    CutScript,
}

#[test]
fn a_piped_install_verifies_upgrades_in_place_and_uninstalls() {
    let home = Home::new();
    let (dist, fault) = (home.user().join("dist"), Arc::new(Mutex::new(None)));
    let server = Server::start({
        let (dist, fault) = (dist.clone(), fault.clone());
        move |request| {
            let mut bytes = std::fs::read(dist.join(&request.path[1..])).unwrap();
            match (*fault.lock().unwrap(), request.path.rsplit('.').next()) {
                (Some(Fault::Corrupt), Some("gz")) => bytes[1000] ^= 1,
                (Some(Fault::CutScript), Some("sh")) => {
                    bytes.truncate(bytes.len() - "main \"$@\"\n".len() - 200)
                }
                (Some(Fault::Cut), Some("gz")) => {
                    return Reply::stream("application/gzip", move |out| {
                        out.send(&bytes[..1000]).and(Err(std::io::ErrorKind::Other.into()))
                    });
                }
                _ => {}
            }
            Reply::new(200, "application/octet-stream", bytes)
        }
    });
    let built = Path::new(env!("CARGO_BIN_EXE_crabtalk")).parent().unwrap();
    let mut release = std::process::Command::new(root().join(".ci/release"));
    release
        .arg(server.url())
        .arg(&dist)
        .env("CRABTALK_BIN_DIR", built)
        .env("CRABTALK_GZIP_LEVEL", "1");
    Ran::from(release.output().unwrap()).ok();

    let install = |with: Option<Fault>, options: &str| {
        *fault.lock().unwrap() = with;
        let pipe = format!("curl -fsSL {}/install.sh | sh -s -- {options}", server.url());
        Ran::from(home.program("sh").args(["-c", &pipe]).output().unwrap())
    };
    let bin = home.user().join(".local/bin");
    let installed = || bin.read_dir().map_or(0, Iterator::count);
    assert_contains(install(None, "").ok(), "is not on your PATH");
    assert_eq!(installed(), 6);

    std::fs::write(bin.join("crabtalk"), "an older release").unwrap();
    for (fault, cause) in
        [(Fault::Cut, "failed"), (Fault::Corrupt, "checksum"), (Fault::CutScript, "")]
    {
        assert_contains(install(Some(fault), "").failed(), cause);
        assert_eq!((installed(), &*home.read(bin.join("crabtalk"))), (6, "an older release"));
    }
    assert_contains(install(None, "").ok(), "crabtalk --restart");
    let help = home.program(bin.join("crabtalk")).arg("--help").output().unwrap();
    assert_contains(Ran::from(help).ok(), "telegram");

    home.write("config.toml", "# mine");
    install(None, "--uninstall").ok();
    assert_eq!((installed(), &*home.read("config.toml")), (0, "# mine"));
}

#[test]
fn outside_a_checkout_and_without_an_address_nothing_is_fetched() {
    let home = Home::new();
    let script = std::fs::File::open(root().join("install.sh")).unwrap();
    let ran = Ran::from(home.program("sh").stdin(script).output().unwrap());
    assert_contains(ran.failed(), "set CRABTALK_RELEASE_URL");
}

#[test]
fn a_machine_with_a_card_gets_its_build_if_one_is_published_and_runs() {
    let home = Home::new();
    let (dist, tools) = (home.user().join("dist"), home.user().join("tools"));
    let script = |path: &Path, body: &str| {
        home.write(path, format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
    };
    let served = dist.clone();
    let server =
        Server::start(move |request| match std::fs::read(served.join(&request.path[1..])) {
            Ok(bytes) => Reply::new(200, "application/octet-stream", bytes),
            Err(_) => Reply::new(404, "text/plain", Vec::new()),
        });
    let publish = |gpu: &str, body: &str| {
        for plugin in ["", "-telegram", "-discord", "-slack", "-wechat", "-search"] {
            script(&home.user().join(format!("built/crabtalk{plugin}")), body);
        }
        let mut release = std::process::Command::new(root().join(".ci/release"));
        release.arg(server.url()).arg(&dist).env("CRABTALK_GPU", gpu);
        Ran::from(release.env("CRABTALK_BIN_DIR", home.user().join("built")).output().unwrap())
            .ok();
    };
    script(&tools.join("nvidia-smi"), "echo GPU 0");
    let install = |options: &[&str]| {
        let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
        let mut sh = home.program("sh");
        Ran::from(sh.arg(dist.join("install.sh")).args(options).env("PATH", path).output().unwrap())
    };

    publish("", "echo plain");
    assert_contains(install(&[]).ok(), "Installed plain");
    assert_contains(install(&["--gpu", "cuda"]).failed(), "-cuda.tar.gz failed");
    publish("cuda", "exit 127");
    assert_contains(install(&[]).ok(), "Installed plain");
    publish("cuda", "echo for cards");
    assert_contains(install(&[]).ok(), "Installed for cards");
    assert_contains(install(&["--gpu", "none"]).ok(), "Installed plain");
}

//! A PostgreSQL server of the test's own, on a Unix socket. The unit tests of the stores use it too.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Option<Child>,
    dir: tempfile::TempDir,
    port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let mut server = Self::create(5432);
        server.write("data/postgresql.auto.conf", "listen_addresses = ''");
        server.launch();
        server
    }

    /// Makes its files, and does not launch it.
    pub fn create(port: u16) -> Self {
        let server = Self { process: None, dir: tempfile::tempdir().unwrap(), port };
        give_to_server(server.dir.path());
        let options =
            ["--no-sync", "--no-locale", "-E", "UTF8", "-A", "trust", "-U", "admin", "data"];
        let made =
            server.program("initdb").args(options).output().expect("PostgreSQL is installed");
        assert!(made.status.success(), "{made:?}");
        server
    }

    pub fn launch(&mut self) {
        let log = std::fs::File::create(self.path("log")).unwrap();
        let mut command = self.program("postgres");
        // The machine does not crash, so nothing need reach the disk.
        command.args([
            "-D",
            "data",
            "-F",
            "-c",
            "shared_buffers=8MB",
            "-p",
            &self.port.to_string(),
        ]);
        self.process = Some(command.arg("-k").arg(self.dir.path()).stderr(log).spawn().unwrap());
        let started = Instant::now();
        while !self.log().contains("ready to accept connections") {
            let is_running = self.process.as_mut().unwrap().try_wait().unwrap().is_none();
            assert!(is_running && started.elapsed() < Duration::from_secs(90), "{}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Ends all its processes at once, without a checkpoint: the next start has to recover.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            // SAFETY: `kill` takes no pointers.
            unsafe { libc::kill(process.id() as i32, libc::SIGQUIT) };
            process.wait().unwrap();
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://admin@/postgres?host={}&port={}", self.dir.path().display(), self.port)
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let mut psql = self.program("psql");
        let ran = psql.args(["-XAtq", "-c", sql, &self.url()]).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().trim().into()
    }

    /// As if every gateway with a running call had been silent for too long.
    pub fn end_leases(&self) {
        self.query("UPDATE crabtalk.processes SET lease = '0' WHERE lease IS NOT NULL");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        use std::os::unix::fs::PermissionsExt;

        std::fs::write(self.path(name), content).unwrap();
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o600)).unwrap();
        give_to_server(&self.path(name));
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    /// Debian keeps the server's programs off the `PATH`.
    fn program(&self, name: &str) -> Command {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let found = versions.map(|it| it.path().join("bin").join(name)).filter(|it| it.exists());
        let mut command = Command::new(found.max().unwrap_or_else(|| name.into()));
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(&self.dir).stdin(Stdio::null());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn give_to_server(path: &Path) {
    if is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

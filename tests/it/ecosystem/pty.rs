//! Runs a command on a pseudo-terminal, to answer what it asks only there.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{LocalModes, tcgetattr};

use crate::support::{signal, wait_for, wait_until};

pub struct Pty {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    child: Child,
}

impl Pty {
    pub fn spawn(mut command: Command) -> Self {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: `openpty` fills in two new descriptors, which the files then own.
        let (keyboard, terminal) = unsafe {
            assert_eq!(
                libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut()),
                0
            );
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        [&keyboard, &terminal].iter().for_each(|file| fcntl_setfd(file, FdFlags::CLOEXEC).unwrap());
        command.env("TERM", "xterm").stdin(terminal.try_clone().unwrap());
        let child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { keyboard, screen, child }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }

    #[track_caller]
    pub fn answer(&mut self, question: &str, line: &str) {
        self.expect(question);
        writeln!(self.keyboard, "{line}").unwrap();
    }

    /// Types once the terminal has stopped echoing.
    #[track_caller]
    pub fn answer_secretly(&mut self, question: &str, line: &str) {
        wait_until("a hidden prompt", || !self.echoes());
        self.answer(question, line);
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keyboard).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    pub fn interrupt(&self) {
        signal(self.child.id(), libc::SIGINT);
    }

    pub fn succeeds(&mut self) -> bool {
        wait_for("the command to end", || self.child.try_wait().unwrap()).success()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("screen:\n{}", self.screen());
        }
    }
}

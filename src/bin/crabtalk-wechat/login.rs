//! Logging in by a QR code in the terminal. Whoever scans it becomes an allowed user.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crabtalk::channel::{Backoff, SettingsFile};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::{Api, CALL_TIMEOUT, POLL_TIMEOUT};

const CODES: usize = 3;
const CODE_LIFE: Duration = Duration::from_secs(5 * 60);

/// Whether anybody could be looking at what is printed: it goes to a terminal or a pipe, not to a
/// log file or nowhere.
pub fn can_be_seen() -> bool {
    #[cfg(unix)]
    {
        use rustix::fs::{FileType, fstat};
        let kind = fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if kind == Ok(FileType::Fifo) {
            return true;
        }
    }
    io::stdout().is_terminal()
}

pub async fn log_in(file: &SettingsFile) -> Result<()> {
    let settings = file.load()?;
    for _ in 0..CODES {
        let mut api = Api { token: String::new(), ..Api::new(&settings)? };
        let code = show_code(&api).await.context("cannot get a QR code")?;
        let Some(login) = wait_for_scan(&mut api, &code).await? else {
            println!("That code is no longer good.");
            continue;
        };
        file.set(
            "token",
            text(&login, "bot_token").context("WeChat confirmed the login but sent no token")?,
        )?;
        if let Some(url) = text(&login, "baseurl") {
            file.set("base_url", url)?;
        }
        if let Some(user) = text(&login, "ilink_user_id")
            .filter(|user| !settings.allowed_users.iter().any(|u| u == user))
        {
            file.allow(user)?;
        }
        println!("Logged in.");
        return Ok(());
    }
    bail!("none of {CODES} codes was confirmed; `crabtalk wechat login` shows a new one")
}

async fn show_code(api: &Api) -> Result<String> {
    const ENDPOINT: &str = "get_bot_qrcode?bot_type=3";
    // Tencent's own client posts; earlier clients used GET.
    let reply = match api.post(ENDPOINT, json!({"local_token_list": []}), CALL_TIMEOUT).await {
        Ok(reply) => reply,
        Err(_) => api.get(ENDPOINT, CALL_TIMEOUT).await?,
    };
    let (code, link) = text(&reply, "qrcode")
        .zip(text(&reply, "qrcode_img_content"))
        .context("WeChat sent none")?;
    let picture = QrCode::new(link)
        .ok()
        .context("its link is too long to draw")?
        .render::<Dense1x2>()
        .build();
    for line in picture.lines() {
        // Black on white whatever the theme, since WeChat cannot read an inverted code.
        let (ink, reset) =
            if io::stdout().is_terminal() { ("\x1b[30;107m", "\x1b[0m") } else { ("", "") };
        println!("{ink}{line}{reset}");
    }
    println!("Scan this with WeChat, or open {}", link.replace(char::is_control, ""));
    Ok(code.to_owned())
}

/// The confirmed login, or `None` if a new code is needed.
async fn wait_for_scan(api: &mut Api, code: &str) -> Result<Option<Value>> {
    let encode = |value: &str| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
    let (deadline, mut backoff) =
        (Instant::now() + CODE_LIFE, Backoff::up_to(Duration::from_secs(5)));
    let (mut verification, mut scanned) = (String::new(), false);
    while Instant::now() < deadline {
        let endpoint = format!("get_qrcode_status?qrcode={}{verification}", encode(code));
        let reply = match api.get(&endpoint, POLL_TIMEOUT).await {
            Ok(reply) => reply,
            Err(error) => {
                backoff.after(format!("{error:#}")).await;
                continue;
            }
        };
        match text(&reply, "status").unwrap_or_default() {
            "confirmed" => return Ok(Some(reply)),
            "expired" | "verify_code_blocked" => break,
            "binded_redirect" => {
                bail!("that account is already connected to this bot, so the stored login stands")
            }
            "need_verifycode" => {
                verification =
                    format!("&verify_code={}", encode(&ask_for_number(!verification.is_empty())?))
            }
            "scaned_but_redirect" => {
                if let Some(host) = text(&reply, "redirect_host") {
                    let scheme = api.url.split_once("://").map_or("https", |(scheme, _)| scheme);
                    api.url = format!("{scheme}://{host}");
                }
            }
            "scaned" | "scanned" => {
                verification.clear();
                if !std::mem::replace(&mut scanned, true) {
                    println!("Scanned. Confirm on your phone.");
                }
            }
            _ => {}
        }
        sleep(Duration::from_millis(300)).await;
    }
    Ok(None)
}

fn ask_for_number(again: bool) -> Result<String> {
    eprint!(
        "{}Type the number that your phone shows: ",
        if again { "That did not match. " } else { "" }
    );
    let mut number = String::new();
    ensure!(
        io::stdin().read_line(&mut number)? > 0,
        "WeChat asks for a number, so log in from a terminal"
    );
    Ok(number.trim().to_owned())
}

fn text<'a>(reply: &'a Value, key: &str) -> Option<&'a str> {
    reply[key].as_str().filter(|text| !text.is_empty())
}

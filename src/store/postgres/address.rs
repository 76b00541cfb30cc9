//! A `postgres://` URL, with the TLS parameters of libpq that the driver does not read itself.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::tls::{Check, Tls};

const FORM: &str = "write it like postgres://user:password@host:5432/database";
const TIME_PER_HOST: Duration = Duration::from_millis(1500);

pub(super) struct Address {
    pub config: Config,
    /// `None` if the connection is never encrypted.
    pub tls: Option<Tls>,
    /// For errors, which must not show the password.
    pub hosts: String,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), FORM);
        // The password may hold a question mark.
        let (login, rest) = url.split_at(url.find('@').unwrap_or(0));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        ensure!(place.matches('@').count() <= 1, "write an `@` in the user or password as %40");
        let (mut tls, mut mode, mut others) = (Tls::default(), None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8().context("it is not UTF-8")?;
            match name {
                "sslmode" => mode = Some(value),
                "sslrootcert" => tls.roots = (value != "system").then(|| (*value).into()),
                "sslcert" => tls.certificate = Some((*value).into()),
                "sslkey" => tls.key = Some((*value).into()),
                // Prisma's, and so in the URL that LiteLLM was given.
                "schema" | "connection_limit" | "pool_timeout" => {}
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{login}{place}?{}", others.join("&"))
            .parse()
            .map_err(|error| anyhow!("{}; {FORM}", anyhow::Error::new(error).root_cause()))?;
        ensure!(!config.get_hosts().is_empty(), "it names no host; {FORM}");

        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let names_files = tls.roots.is_some() || tls.certificate.is_some();
        let default = if is_local && !names_files { "prefer" } else { "verify-full" };
        let unless_rooted = if tls.roots.is_some() { Check::Issuer } else { Check::Nothing };
        let (mode, check) = match mode.as_deref().unwrap_or(default) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, unless_rooted),
            "require" => (SslMode::Require, unless_rooted),
            "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => bail!("sslmode is none of disable, prefer, require, verify-ca and verify-full"),
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("crabtalk");
        }
        // Load balancers forget a quiet connection long before the default of two hours.
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(60)));
        // Or a host that has gone silent would use up all the time, and the next never be tried.
        if config.get_hosts().len() > 1 && config.get_connect_timeout().is_none() {
            config.connect_timeout(TIME_PER_HOST);
        }
        let hosts = config.get_hosts().iter().map(name).collect::<Vec<_>>().join(", ");
        Ok(Self { config, tls: (mode != SslMode::Disable).then_some(Tls { check, ..tls }), hosts })
    }
}

fn is_local(host: &Host) -> bool {
    let name = name(host);
    name.starts_with('/')
        || name == "localhost"
        || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_of_several_hosts_gets_only_part_of_the_time() {
        let timeout = |url| Address::parse(url).unwrap().config.get_connect_timeout().copied();
        assert_eq!(timeout("postgres://a,b/x"), Some(TIME_PER_HOST));
        assert_eq!(timeout("postgres://a,b/x?connect_timeout=1"), Some(Duration::from_secs(1)));
        assert_eq!(timeout("postgres://a/x"), None);
    }

    #[test]
    fn another_machine_is_verified_unless_the_url_says_otherwise() {
        for (url, mode, check) in [
            ("postgres://u:a?b@db/x", SslMode::Require, Some(Check::IssuerAndName)),
            ("postgres://localhost,db/x", SslMode::Require, Some(Check::IssuerAndName)),
            (
                "postgres://localhost?hostaddr=10.0.0.1",
                SslMode::Require,
                Some(Check::IssuerAndName),
            ),
            ("postgres://u@db/x?sslmode=require", SslMode::Require, Some(Check::Nothing)),
            ("postgres://db?sslmode=require&sslrootcert=a", SslMode::Require, Some(Check::Issuer)),
            ("postgres://db/x?schema=public&sslmode=disable", SslMode::Disable, None),
            ("postgres://u@db/x?sslmode=disable", SslMode::Disable, None),
            ("postgresql://u@[::1]:5433/x", SslMode::Prefer, Some(Check::Nothing)),
        ] {
            let Address { config, tls, .. } = Address::parse(url).unwrap();
            assert_eq!((config.get_ssl_mode(), tls.map(|it| it.check)), (mode, check), "{url}");
        }
    }
}

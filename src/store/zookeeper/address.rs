//! Where an ensemble is. No message quotes the URL, which may hold a password.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Error;

pub(crate) struct Address {
    /// `host:port,host:port`
    pub hosts: String,
    /// `user:password`
    pub credentials: Option<Vec<u8>>,
    /// Empty, or a path with no slash at its end.
    pub chroot: String,
}

fn bad(why: &str) -> Error {
    Error::setting(format!(
        "the ZooKeeper URL {why}; its form is \
         zookeeper://[user:password@]host[:port],host[:port][/chroot]"
    ))
}

impl Address {
    /// The scheme may be left out, as in ZooKeeper's own connection strings.
    pub fn parse(url: &str) -> Result<Self, Error> {
        let rest = match url.split_once("://") {
            Some(("zookeeper" | "zk", rest)) => rest,
            Some(_) => return Err(bad("has another scheme")),
            None => url,
        };
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        if login.is_some_and(|login| login.split_once(':').is_none_or(|(user, _)| user.is_empty()))
        {
            return Err(bad("needs both a user and a password, or neither"));
        }
        if rest.contains(['?', '#']) {
            return Err(bad("takes no options"));
        }
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let hosts: Option<Vec<_>> = hosts.split(',').map(with_port).collect();
        let hosts = hosts.ok_or_else(|| bad("has a bad host or port"))?.join(",");
        let chroot = percent_decode_str(path.strip_suffix('/').unwrap_or(path)).decode_utf8().ok();
        let chroot = chroot.filter(|chroot| chroot.split('/').skip(1).all(is_znode_name));
        Ok(Self {
            hosts,
            credentials: login.map(|login| percent_decode_str(login).collect()),
            chroot: chroot.ok_or_else(|| bad("has a chroot that is not a znode's path"))?.into(),
        })
    }
}

fn with_port(server: &str) -> Option<String> {
    let (host, port) = match server.rsplit_once(':') {
        Some((host, port)) if !server.ends_with(']') => (host, port.parse().ok()?),
        _ => (server, 2181_u16),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    (is_host && !host.is_empty() && port != 0).then(|| format!("{host}:{port}"))
}

fn is_znode_name(name: &str) -> bool {
    let is_allowed = |c| matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}');
    !matches!(name, "" | "." | "..") && name.chars().all(is_allowed)
}

/// A user's text as the name of one znode. It has no slash and no dot.
pub(crate) fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_hosts_credentials_and_a_chroot() {
        let address = Address::parse("zookeeper://app:p%40ss/w@a,b:2,[::1]/x/y%20z/").unwrap();
        assert_eq!(address.hosts, "a:2181,b:2,[::1]:2181");
        assert_eq!(address.credentials.unwrap(), b"app:p@ss/w");
        assert_eq!(address.chroot, "/x/y z");
        assert_eq!(Address::parse("a:1/").unwrap().chroot, "");
    }

    #[test]
    fn a_bad_url_is_explained_and_not_quoted() {
        for (url, why) in [
            ("redis://app:secret@a", "scheme"),
            ("zk://secret@a", "both"),
            ("zk://app:secret", "port"),
            ("zk://app:secret@a,,b", "host"),
            ("zk://app:secret@a/x/../y", "chroot"),
            ("zk://app:secret@a/x%00", "chroot"),
            ("zk://a?password=secret", "options"),
            ("", "host"),
        ] {
            let message = Address::parse(url).err().unwrap().to_string();
            let (cause, _) = message.split_once(';').unwrap();
            assert!(cause.contains(why) && !message.contains("secret"), "{url}: {message}");
        }
    }
}

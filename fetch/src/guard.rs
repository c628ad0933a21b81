//! Decides which addresses a crawl may reach.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

/// The ranges in IANA's special-purpose registries that are not reachable on the public internet, and multicast.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20"
        .split_whitespace()
        .map(|range| range.parse().expect("the ranges above are well formed"))
        .collect()
});

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0} is not a public address; to crawl it, pass --allow-private, or --allow-private={0} for it alone")]
pub(crate) struct Refused(pub IpAddr);

/// The default refuses every address that is not public.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    allowed: Vec<IpNet>,
}

impl Guard {
    /// Reads the value of `--allow-private`: `true`, `false`, or addresses and ranges with commas between.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let ranges = match text {
            "true" => "0.0.0.0/0,::/0",
            "false" => "",
            ranges => ranges,
        };
        let range = |text: &str| {
            let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| format!("`{text}` is not an address or a range such as 10.0.0.0/8"))
        };
        let allowed = ranges.split(',').map(str::trim).filter(|text| !text.is_empty()).map(range);
        Ok(Self { allowed: allowed.collect::<Result<_, _>>()? })
    }

    pub(crate) fn check(&self, address: IpAddr) -> Result<(), Refused> {
        let reached = embedded_v4(address).map_or(address, IpAddr::V4);
        let within = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&reached));
        if within(&self.allowed) || !within(&NOT_PUBLIC) { Ok(()) } else { Err(Refused(reached)) }
    }

    /// Checks a URL whose host is an address. Those never reach the resolver, which checks names.
    pub(crate) fn check_literal(&self, url: &Url) -> Result<(), Refused> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded_v4(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(setting: &str, host: &str) -> bool {
        Guard::parse(setting).unwrap().check_literal(&Url::parse(&format!("http://{host}/")).unwrap()).is_ok()
    }

    #[test]
    fn only_public_addresses_pass_by_default() {
        let hosts = "127.1 2130706433 0x7f.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.169.254 100.64.0.1 \
                     255.255.255.255 [::1] [::] [fd00::1] [fe80::1] [ff02::1] [::ffff:10.0.0.1] [64:ff9b::7f00:1] \
                     [2002:a00:1::1] [::127.0.0.1]";
        for host in hosts.split_whitespace() {
            assert!(!allows("false", host), "{host}");
            assert!(allows("true", host), "{host}");
        }
        for host in ["1.1.1.1", "172.32.0.1", "[2606:4700::1]", "[64:ff9b::101:101]"] {
            assert!(allows("false", host), "{host}");
        }
    }

    #[test]
    fn ranges_open_only_themselves() {
        assert!(allows("10.0.0.0/8, 127.0.0.5", "10.9.9.9"));
        assert!(allows("10.0.0.0/8, 127.0.0.5", "127.0.0.5"));
        assert!(!allows("10.0.0.0/8, 127.0.0.5", "127.0.0.6"));
        assert!(Guard::parse("intranet").unwrap_err().contains("10.0.0.0/8"));
    }
}

//! Who a request is from, as far as limits go.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use http::HeaderMap;
use ipnet::IpNet;
use sha2::{Digest, Sha256};

use crate::router::message::headers::FORWARDED_FOR;

/// As a request's extension, it is the subject of a token that has been verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallerId {
    Address(IpAddr),
    /// A digest, so that a long subject takes no more memory than a short one.
    Subject([u8; 16]),
}

impl CallerId {
    /// One IPv6 host can use any address of its /64 network, so that network is one caller.
    pub fn of_address(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }

    pub fn of_subject(subject: &str) -> Self {
        let digest = Sha256::digest(subject);
        Self::Subject(std::array::from_fn(|index| digest[index]))
    }
}

/// The peers whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.
#[derive(Clone, Default)]
pub(crate) struct TrustedProxies(pub Arc<[IpNet]>);

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// The nearest address that is not a trusted proxy's. Each proxy appends its own peer to `X-Forwarded-For`, so
    /// whatever stands further left is only what that caller claims.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut client = peer;
        while self.contains(client)
            && let Some(address) = hops.next().and_then(parse_hop)
        {
            client = address;
        }
        client
    }
}

/// Some proxies add the port, or put an IPv6 address in brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop.trim_ascii()).ok()?;
    let with_port = || text.parse().ok().map(|address: SocketAddr| address.ip());
    let address = text.trim_matches(['[', ']']).parse().ok().or_else(with_port)?;
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::testing::request;

    #[test]
    fn only_what_trusted_proxies_appended_is_believed() {
        let proxies = TrustedProxies(["10.0.0.0/8", "fd00::/8"].map(|network| network.parse().unwrap()).into());
        for (peer, lines, expected) in [
            ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["198.51.100.1, 192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &["198.51.100.1", "192.0.2.1,10.0.0.2", "::ffff:10.0.0.3"], "192.0.2.1"),
            ("10.0.0.1", &["10.0.0.9, 192.0.2.1:4711"], "192.0.2.1"),
            ("10.0.0.1", &["198.51.100.1, unknown, 10.0.0.2"], "10.0.0.2"),
            ("fd00::1", &["[2001:db8::1]:4711"], "2001:db8::1"),
            ("fd00::1", &["[2001:db8::1]"], "2001:db8::1"),
        ] {
            let headers: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
            let client = proxies.client_address(peer.parse().unwrap(), request("GET /", &headers).headers());
            assert_eq!(client.to_string(), expected, "{peer} {lines:?}");
        }
    }

    #[test]
    fn an_ipv6_network_is_one_caller_and_a_mapped_address_is_ipv4() {
        let id = |address: &str| CallerId::of_address(address.parse().unwrap());
        assert_eq!(id("2001:db8:0:1::1"), id("2001:db8:0:1:ffff::2"));
        assert_ne!(id("2001:db8:0:1::1"), id("2001:db8:0:2::1"));
        assert_eq!(id("::ffff:192.0.2.1"), id("192.0.2.1"));
        assert_ne!(id("::ffff:192.0.2.1"), id("::ffff:192.0.2.2"));
    }
}

//! TLS, with client certificates, on each kind of deployment.

use harness::{
    process::free_port,
    redis::{Build, Redis},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::rig::{caches, refused};

/// An authority, and one certificate of it for 127.0.0.1 that servers and clients both use.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, subject) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        let certificate = subject.signed_by(&key, &authority).unwrap();
        let this = Self(TempDir::new().unwrap());
        for (name, pem) in
            [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(this.path(name), pem).unwrap();
        }
        this
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn options(&self, names: &[&str]) -> String {
        names.iter().map(|name| format!("{name}={}&", self.path(name))).collect()
    }

    /// A server, and its TLS port.
    fn server(&self, config: &str, args: &[&str]) -> (Redis, u16) {
        let (port, [ca, cert, key]) =
            (free_port(), ["ca", "cert", "key"].map(|name| self.path(name)));
        let config = format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n{config}"
        );
        let redis = Redis::start_with(Build::Redis8, &config, args);
        // It answers only once it listens on both ports.
        redis.run::<()>("PING");
        (redis, port)
    }
}

#[tokio::test]
async fn every_deployment_works_over_tls() {
    let certificates = Certificates::new();
    let (_single, single) = certificates.server("", &[]);
    let (_primary, primary) = certificates.server("", &[]);
    let config = format!("tls-replication yes\nsentinel monitor main 127.0.0.1 {primary} 1");
    let (_sentinel, sentinel) = certificates.server(&config, &["--sentinel"]);
    let config = format!("cluster-enabled yes\ntls-cluster yes\ncluster-port {}", free_port());
    let (node, cluster) = certificates.server(&config, &[]);
    node.run::<()>(("CLUSTER", "ADDSLOTSRANGE", 0, 16_383));

    let options = certificates.options(&["ca", "cert", "key"]);
    let urls = [
        format!("rediss://127.0.0.1:{single}?{options}"),
        format!("rediss+sentinel://127.0.0.1:{sentinel}/main?{options}"),
        format!("rediss+cluster://127.0.0.1:{cluster}?{options}"),
    ];
    futures::future::join_all(urls.iter().map(|url| caches(url, url))).await;
}

#[tokio::test]
async fn a_bad_certificate_is_named_at_start_up() {
    let (ours, theirs) = (Certificates::new(), Certificates::new());
    let (redis, port) = ours.server("", &[]);
    let url = |options: String| format!("rediss://127.0.0.1:{port}?{options}");
    let identity = ours.options(&["cert", "key"]);

    refused(&url(theirs.options(&["ca"]) + &identity), "certificate").await;
    refused(&url(ours.options(&["ca", "cert"])), "both cert and key").await;
    refused(&url(format!("ca={}", ours.path("absent"))), "absent").await;
    refused(&url(format!("ca={}&{identity}", ours.path("key"))), "certificate").await;
    let misnamed = url(ours.options(&["ca"]) + &identity).replace("127.0.0.1", "localhost");
    refused(&misnamed, "certificate").await;

    redis.run::<()>(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    let anonymous = url(ours.options(&["ca"]));
    caches(&anonymous, &anonymous).await;
}

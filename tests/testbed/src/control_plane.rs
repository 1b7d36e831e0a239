//! etcd, and any number of API servers on it.

use std::{
    fs,
    net::UdpSocket,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU16, Ordering},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::{
    Api, Authority, KeyAndCertificate, Output, Process, eventually, pki::new_key, process::Undertaker,
    repository, run,
};

/// Where etcd, kube-apiserver and kubectl are. Their absence is an error, never a reason to skip.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(repository("hack/control-plane.sh"))
        .stderr(std::process::Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "there is no control plane to test against; see the message above");
    String::from_utf8(output.stdout).unwrap().trim().into()
});

/// The admin's own calls are left out, so that the log shows what the operator does.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, userGroups: ['system:masters']}
- {level: Metadata}
";

pub struct ControlPlane {
    /// The first API server.
    pub server: ApiServer,
    pub admin: Api,
    pub authority: Authority,
    admin_token: String,
    etcd: Service,
    _etcd_ports: [Port; 2],
    etcd_url: String,
    directory: PathBuf,
    _cleanup: Undertaker,
}

pub struct ApiServer {
    pub url: String,
    /// Has no credentials.
    pub anonymous: Api,
    service: Service,
    pub audit_log: PathBuf,
    _port: Port,
}

/// A program that can be stopped and started again.
struct Service {
    command: Mutex<Command>,
    process: Mutex<Option<Process>>,
    log: PathBuf,
}

impl Service {
    fn new(command: Command, log: PathBuf) -> Self {
        Self { command: Mutex::new(command), process: Mutex::default(), log }
    }

    fn start(&self) {
        *self.process.lock().unwrap() = Some(Process::start(&mut self.command.lock().unwrap(), &self.log));
    }

    fn stop(&self, signal: &str) {
        if let Some(mut process) = self.process.lock().unwrap().take() {
            process.signal(signal);
            process.wait();
        }
    }
}

pub enum Identity<'a> {
    Anonymous,
    Token(&'a str),
    Certificate(&'a KeyAndCertificate),
}

impl ControlPlane {
    /// With the CRDs installed. `flags` go to the API server.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_on(Port::reserve(), flags)
    }

    pub(crate) fn start_on(port: Port, flags: &[&str]) -> Self {
        let plane = Self::new(port, flags);
        for resource in ["tokenrotations", "remoteclusters", "tokenrotationsets", "clustersources"] {
            // Not by kubectl, which would make the server build its whole OpenAPI document first.
            let crd = fs::read_to_string(repository(&format!("crds/{resource}.yaml"))).unwrap();
            plane.admin.create(&serde_saphyr::from_str(&crd).unwrap()).ok();
            let list = crate::path("tokenrotor.dev/v1alpha1", "", resource, "");
            eventually("the CRDs to be served", || {
                (plane.admin.call("GET", &list, "application/json", &Value::Null).status == 200).then_some(())
            });
        }
        plane
    }

    pub fn without_crd(flags: &[&str]) -> Self {
        Self::new(Port::reserve(), flags)
    }

    fn new(port: Port, flags: &[&str]) -> Self {
        let directory = tempfile::Builder::new().prefix("tokenrotor-").tempdir().unwrap().keep();
        // The second try is for a server that was still writing while it was killed.
        let cleanup = Undertaker::new(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &directory);
        let authority = Authority::new("testbed");
        let serving = authority.issue("kube-apiserver");
        let admin_token = BASE64_STANDARD.encode(&new_key().public_key_raw()[1..25]);
        for (name, content) in [
            ("ca.crt", authority.pem()),
            ("serving.crt", serving.certificate),
            ("serving.key", serving.key),
            ("tokens.csv", format!("{admin_token},admin,admin,system:masters\n")),
            ("audit.yaml", AUDIT_POLICY.to_owned()),
        ] {
            fs::write(directory.join(name), content).unwrap();
        }

        write_signing_key(&directory, &new_key());

        let ports = [Port::reserve(), Port::reserve()];
        let [etcd_url, peer_url] = ports.each_ref().map(|port| format!("http://127.0.0.1:{}", port.number));
        let mut etcd = Command::new(PROGRAMS.join("etcd"));
        etcd.current_dir(&directory).args(["--data-dir=etcd", "--unsafe-no-fsync"]).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let etcd = Service::new(etcd, directory.join("etcd.log"));
        etcd.start();

        let server = ApiServer::start(&directory, &etcd_url, port, flags);
        let admin = server.anonymous.bearer(&admin_token);
        let plane = Self {
            server,
            admin,
            authority,
            admin_token,
            etcd,
            _etcd_ports: ports,
            etcd_url,
            directory,
            _cleanup: cleanup,
        };
        plane.write_kubeconfig("admin", &plane.server.url, Identity::Token(&plane.admin_token));
        plane
    }

    /// Another API server on the same etcd, with its own token cache.
    pub fn add_api_server(&self, flags: &[&str]) -> ApiServer {
        ApiServer::start(&self.directory, &self.etcd_url, Port::reserve(), flags)
    }

    /// Restarts the API server with another key, which kills every ServiceAccount token.
    pub fn replace_signing_key(&mut self) {
        write_signing_key(&self.directory, &new_key());
        self.server.restart();
    }

    /// Most clusters sign with RSA, which gives the same signature each time. So only there does a legacy
    /// token's Secret that is made again get the same token.
    pub fn with_rsa_signing_key(mut self) -> Self {
        write_signing_key(&self.directory, &KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());
        self.server.restart();
        self
    }

    /// Copies etcd's data. The first API server is down meanwhile, and no other may be running.
    pub fn snapshot(&self) {
        self.while_stopped("rm -rf snapshot && cp -R etcd snapshot");
    }

    /// Puts back the last snapshot, with its revision, so that resourceVersions go back.
    pub fn restore(&self) {
        self.while_stopped("rm -rf etcd && cp -R snapshot etcd");
    }

    /// Becomes a copy of another cluster, as that was at its last snapshot. Only the keys stay its own.
    pub fn restore_from(&self, other: &Self) {
        self.while_stopped(&format!("rm -rf etcd && cp -R '{}' etcd", other.file("snapshot").display()));
    }

    fn while_stopped(&self, script: &str) {
        self.server.stop();
        self.etcd.stop("TERM");
        run(Command::new("sh").current_dir(&self.directory).args(["-c", script]), "").ok();
        self.etcd.start();
        self.server.resume();
    }

    /// Garbage collection and the deletion of namespaces.
    pub fn start_controller_manager(&self) -> Process {
        self.start_controllers("garbagecollector,namespace,resourcequota,clusterrole-aggregation")
    }

    /// It fills in the Secrets of legacy tokens.
    pub fn start_token_controller(&self) -> Process {
        self.start_controllers("serviceaccount-token")
    }

    /// The envtest archives lack this program.
    pub fn start_controllers(&self, names: &str) -> Process {
        let mut command = Command::new(PROGRAMS.join("kube-controller-manager"));
        command.current_dir(&self.directory).arg("--kubeconfig").arg(self.admin_kubeconfig()).args([
            &format!("--controllers={names}"),
            "--service-account-private-key-file=signing.key",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::start(&mut command, &self.file("controller-manager.log"))
    }

    /// A path in the control plane's directory, which goes with it. Tokens are signed with `signing.key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    pub fn write_kubeconfig(&self, name: &str, url: &str, identity: Identity<'_>) -> PathBuf {
        let path = self.file(&format!("{name}.kubeconfig"));
        fs::write(&path, kubeconfig(url, &self.authority.pem(), identity)).unwrap();
        path
    }

    /// As the admin, unless `args` name another kubeconfig.
    pub fn kubectl(&self, args: &[&str], stdin: &str) -> Output {
        run(self.kubectl_command().args(args), stdin)
    }

    /// Binds cluster-admin to a ServiceAccount, which need not exist.
    pub fn make_admin(&self, namespace: &str, name: &str) {
        let subject = format!("--serviceaccount={namespace}:{name}");
        self.kubectl(&["create", "clusterrolebinding", name, "--clusterrole=cluster-admin", &subject], "")
            .ok();
    }

    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(PROGRAMS.join("kubectl"));
        command.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.file("kubectl-cache"));
        command
    }

    /// 34 for Kubernetes 1.34.
    pub fn minor_version() -> u32 {
        let version = run(Command::new(PROGRAMS.join("kube-apiserver")).arg("--version"), "").ok();
        version.split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a version such as v1.34.3")
    }
}

impl ApiServer {
    fn start(directory: &Path, etcd_url: &str, port: Port, flags: &[&str]) -> Self {
        let url = format!("https://127.0.0.1:{}", port.number);
        let [log, audit_log] =
            ["apiserver", "audit"].map(|name| directory.join(format!("{name}-{}.log", port.number)));
        let mut command = Command::new(PROGRAMS.join("kube-apiserver"));
        command
            .current_dir(directory)
            .args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={}", port.number)])
            .arg(format!("--audit-log-path={}", audit_log.display()))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=127.1.0.0/24",
                "--authorization-mode=RBAC",
                "--tls-cert-file=serving.crt",
                "--tls-private-key-file=serving.key",
                "--client-ca-file=ca.crt",
                "--token-auth-file=tokens.csv",
                "--service-account-key-file=signing.pub",
                "--service-account-signing-key-file=signing.key",
                "--audit-policy-file=audit.yaml",
                "--audit-log-maxsize=4096",
            ])
            .args(flags);
        // Of several issuers, the first signs.
        command.arg("--service-account-issuer=https://kubernetes.default.svc");
        let ca = fs::read_to_string(directory.join("ca.crt")).unwrap();
        let anonymous = Api::from_kubeconfig(&kubeconfig(&url, &ca, Identity::Anonymous));
        let server = Self { url, anonymous, service: Service::new(command, log), audit_log, _port: port };
        server.resume();
        server
    }

    /// Kills it, and waits until it is ready again.
    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn stop(&self) {
        self.service.stop("KILL");
    }

    /// Starts it after [`Self::stop`], and waits until it is ready.
    pub fn resume(&self) {
        self.service.start();
        eventually("the API server to be ready", || {
            self.service.process.lock().unwrap().iter_mut().for_each(Process::assert_running);
            (self.anonymous.call("GET", "/readyz", "text/plain", &Value::Null).status == 200).then_some(())
        });
    }

    /// The audit records of this user's calls so far.
    pub fn calls_by(&self, user: &str) -> Vec<Value> {
        let log = fs::read_to_string(&self.audit_log).unwrap();
        let needle = format!(r#""username":"{user}""#);
        let complete =
            log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&needle));
        complete.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn write_signing_key(directory: &Path, key: &KeyPair) {
    fs::write(directory.join("signing.key"), key.serialize_pem()).unwrap();
    fs::write(directory.join("signing.pub"), key.public_key_pem()).unwrap();
}

pub fn kubeconfig(url: &str, ca: &str, identity: Identity<'_>) -> String {
    let user = match identity {
        Identity::Anonymous => json!({}),
        Identity::Token(token) => json!({"token": token}),
        Identity::Certificate(KeyAndCertificate { key, certificate }) => json!({
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(key),
        }),
    };
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "testbed", "user": user}],
    });
    config.to_string()
}

/// A TCP port that stays ours while a server starts or restarts on it. It lies below the range of
/// outgoing connections, and holding the same UDP port keeps other test processes off it.
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        let candidates = std::iter::repeat_with(|| 20_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 10_000);
        let claim = |number| {
            let claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            // The probe does not listen: a child that another thread is just starting holds a copy of each
            // socket for a moment, and a listening copy would keep our own server off the port.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).and_then(|()| probe.bind(claim.local_addr()?)).ok()?;
            Some(Self { number, _claim: claim })
        };
        candidates.take(10_000).find_map(claim).expect("a free port")
    }
}

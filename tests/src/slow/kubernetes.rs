//! The example manifests, against a real API server. No container runs: the Job's command line is run directly.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::succeed;
use crate::{
    harness::{Running, Server, Yard, conda, free_port, repository},
    stores::place::{Kind, Place},
};

struct Cluster {
    _servers: [Server; 2],
    port: u16,
}

fn kubectl(port: u16, arguments: &[&str]) -> Command {
    let mut command = Command::new(conda("kubernetes-client").join("bin/kubectl"));
    command.env_clear().args(["--kubeconfig=/dev/null", "--insecure-skip-tls-verify", "--token=test"]);
    command.arg("--cache-dir").arg(repository().join("target/slow/kubectl"));
    command.arg(format!("--server=https://127.0.0.1:{port}")).args(arguments);
    command
}

impl Cluster {
    fn start() -> Self {
        let ([clients, peers], port) = ([(); 2].map(|()| format!("http://127.0.0.1:{}", free_port())), free_port());
        let mut etcd = Command::new(conda("etcd").join("bin/etcd"));
        etcd.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        etcd.args(["--initial-advertise-peer-urls", &peers, "--initial-cluster", &format!("default={peers}")]);
        let etcd = Server::start(TempDir::new().unwrap(), etcd, |log| log.contains("ready to serve client requests"));

        let data = TempDir::new().unwrap();
        std::fs::write(data.path().join("tokens.csv"), "test,test,1,system:masters\n").unwrap();
        succeed(Command::new("openssl").args(["genrsa", "-out", "key.pem", "2048"]).current_dir(&data));
        let mut api = Command::new(conda("kubernetes-server").join("bin/kube-apiserver"));
        api.args([format!("--etcd-servers={clients}"), format!("--secure-port={port}")]);
        api.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        api.args(["--cert-dir=.", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=127.1.0.0/24"]);
        api.args(["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"]);
        api.arg("--service-account-issuer=test");
        let is_ready =
            move |_: &str| kubectl(port, &["get", "namespace", "default"]).output().unwrap().status.success();
        Self { _servers: [Server::start(data, api, is_ready), etcd], port }
    }

    fn get(&self, object: &str) -> Value {
        serde_json::from_str(&succeed(&mut kubectl(self.port, &["get", object, "--output=json"]))).unwrap()
    }

    /// Lays out a workload's volumes in the yard, and gives its container's arguments.
    fn mount(&self, yard: &Yard, workload: &Value) -> Vec<String> {
        let pod = &workload["spec"]["template"]["spec"];
        let files = self.get(&format!("configmap/{}", pod["volumes"][0]["configMap"]["name"].as_str().unwrap()));
        let mounted = pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap();
        let here = yard.path("spec").display().to_string();
        for (name, text) in files["data"].as_object().unwrap() {
            yard.write(&format!("spec/{name}"), text.as_str().unwrap());
        }
        pod["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap().replacen(mounted, &here, 1))
            .collect()
    }
}

#[test]
fn the_manifests_are_accepted_and_the_jobs_shards_split_a_bucket() {
    let cluster = Cluster::start();
    let manifests = repository().join("examples/kubernetes");
    succeed(&mut kubectl(
        cluster.port,
        &["apply", "--validate=strict", "--warnings-as-errors", "-f", manifests.to_str().unwrap()],
    ));

    let mut yard = Yard::new();
    yard.env = [("KAFKA_BROKER", "127.0.0.1:1"), ("DATABASE_URL", "postgresql://127.0.0.1:1/shop")]
        .map(|(a, b)| (a.into(), b.into()))
        .into();
    let arguments = cluster.mount(&yard, &cluster.get("deployment/pipeyard-orders"));
    assert!(yard.call(&["validate", &arguments[1]]).expect(0).stdout.contains("exactly once"));

    let (mut place, job) = (Place::new(Kind::S3), cluster.get("job/pipeyard-convert"));
    for file in 0..10 {
        place.put(&format!("in/{file}.csv"), crate::harness::table("a.csv", file * 100..file * 100 + 100));
    }
    place.yard.env.extend([("INPUT".into(), place.url("in/")), ("OUTPUT".into(), place.url("out/"))]);
    let arguments = cluster.mount(&place.yard, &job);
    let start = |index: u64| {
        let words: Vec<_> =
            arguments.iter().map(|word| word.replace("$(JOB_COMPLETION_INDEX)", &index.to_string())).collect();
        // Each pod has a working directory of its own.
        let pod = place.yard.path(&format!("pod-{index}"));
        std::fs::create_dir(&pod).unwrap();
        Running::spawn(place.yard.command(&words.iter().map(String::as_str).collect::<Vec<_>>()).current_dir(pod))
    };
    let pods: Vec<Running> = (0..job["spec"]["completions"].as_u64().unwrap()).map(start).collect();
    pods.into_iter().for_each(|pod| drop(pod.wait().expect(0)));
    place.yard.call(&["copy", &place.url("out/"), "all.jsonl"]).expect(0);
    let mut ids = place.yard.ids("all.jsonl");
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..1000));
}

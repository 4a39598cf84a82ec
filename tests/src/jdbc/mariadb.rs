//! A real MariaDB server. conda-forge has none, so Debian's packages are unpacked into a folder.

use std::{fs, path::PathBuf, process::Command, sync::Arc};

use tempfile::TempDir;

use crate::{
    harness::{Server, Shared, free_port, installed},
    http::server::Certificates,
};

pub const PASSWORD: &str = "testpass";

const UNPACK: &str = "mkdir -p \"$0\" && cd \"$0\" \
    && libraries=$(apt-cache depends mariadb-server-core | grep -oE 'lib(aio|numa|uring)[a-z0-9]+') \
    && apt-get download mariadb-server-core mariadb-client-core $libraries \
    && for package in *.deb; do dpkg -x \"$package\" . || exit; done";

fn program(path: &str) -> (PathBuf, Command) {
    let folder = installed("mariadb", |folder| {
        let mut command = Command::new("sh");
        command.args(["-c", UNPACK]).arg(folder);
        command
    });
    let mut command = Command::new(folder.join(path));
    command.env("LD_LIBRARY_PATH", folder.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)));
    command.arg("--no-defaults");
    (folder.join("usr"), command)
}

pub struct Mariadb {
    pub port: u16,
    _server: Server,
}

impl Mariadb {
    pub fn shared() -> Arc<Self> {
        static SHARED: Shared<Mariadb> = Shared::new();
        SHARED.get(|| Self::start(None))
    }

    /// With certificates, it takes only TLS.
    pub fn start(certificates: Option<&Certificates>) -> Self {
        let (data, port) = (TempDir::new().unwrap(), free_port());
        let place = |name: &str| data.path().join(name).display().to_string();
        let command = |path| {
            let (base, mut command) = program(path);
            command.arg(format!("--basedir={}", base.display())).arg(format!("--datadir={}", place("db")));
            command.args(["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--skip-name-resolve"]);
            // A server that starts removes the temporary tables of any other in its folder.
            command.arg(format!("--tmpdir={}", place("")));
            command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
            command
        };
        let made = command("usr/bin/mariadb-install-db").arg("--skip-test-db").output().unwrap();
        assert!(made.status.success(), "{made:?}");
        fs::write(place("init.sql"), format!("grant all on *.* to tester@'%' identified by '{PASSWORD}';\n")).unwrap();
        let mut server = command("usr/sbin/mariadbd");
        server.args(["--bind-address=127.0.0.1", "--max-allowed-packet=1M", "--character-set-server=utf8mb4"]);
        // A server need not be strict about values.
        server.arg("--sql-mode=NO_ENGINE_SUBSTITUTION");
        server.args([format!("--port={port}"), format!("--socket={}", place("socket"))]);
        server.arg(format!("--init-file={}", place("init.sql")));
        if let Some(certificates) = certificates {
            let file = |(option, name)| format!("--ssl-{option}={}", certificates.path(name).display());
            server.args([("cert", "peer.pem"), ("key", "peer.key")].map(file)).arg("--require-secure-transport");
        }
        Self { port, _server: Server::start(data, server, |log| log.contains("ready for connections")) }
    }

    /// What the statements give: a line for each row, with `|` between its values.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let (_, mut client) = program("usr/bin/mariadb");
        client.args(["--host=127.0.0.1", "--user=tester", "--default-character-set=utf8mb4", "-BNr", "-e", sql]);
        let output = client.arg(format!("--port={}", self.port)).env("MYSQL_PWD", PASSWORD).output().unwrap();
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().replace('\t', "|")
    }
}

"""Real servers on loopback, for the tests and the benchmarks."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import trustme

KEY, SECRET, REGION = "dummy-access-key", "dummy-secret-key", "eu-west-1"


def offline_environment():
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    name = ready_at = ""

    @classmethod
    def program(cls):
        folders = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]
        return shutil.which(cls.name, path=os.pathsep.join(folders))

    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.root = self.folder / "root"
        self.root.mkdir(parents=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with open(self.folder / "log", "ab") as log:
            command, environment = self.command()
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return urllib.request.urlopen(self.url + self.ready_at, timeout=5).close()
            except OSError:
                time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"{self.name} has not started:\n{(self.folder / 'log').read_text()}")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Minio(Server):
    name, ready_at = "minio", "/minio/health/cluster"

    def command(self):
        settings = {"UPDATE": "off", "BROWSER": "off", "CALLHOME_ENABLE": "off"}
        settings |= {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "SITE_REGION": REGION}
        environment = {f"MINIO_{name}": value for name, value in settings.items()}
        address = ["--address", f"127.0.0.1:{self.port}"]
        command = [self.program(), "server", "--quiet", *address, self.root]
        return command, {**environment, "HOME": str(self.folder)}

    def client(self, service="s3"):
        return boto3.Session(KEY, SECRET, region_name=REGION).client(service, endpoint_url=self.url)

    def put(self, bucket, objects):
        client = self.client()
        if bucket not in [known["Name"] for known in client.list_buckets()["Buckets"]]:
            client.create_bucket(Bucket=bucket)

        def put_one(key):
            body = objects[key].read_bytes() if isinstance(objects[key], Path) else objects[key]
            client.put_object(Bucket=bucket, Key=key, Body=body)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(put_one, objects))

    def upload(self, folder, bucket, prefix):
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        self.put(bucket, {f"{prefix}/{path.relative_to(folder)}": path for path in files})


class Nginx(Server):
    """Serves `root`, also with TLS.

    /whole/ ignores ranges, /chunked/ gives no length, and /brief/ soon ends a connection.
    """

    name, ready_at = "nginx", "/ready"

    def __init__(self, folder):
        super().__init__(folder)
        authority, secure_port = trustme.CA(), free_port()
        self.secure_url, self.ca_bundle = f"https://127.0.0.1:{secure_port}", self.folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_bundle)
        own = self.folder / "own.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.folder}/pid; error_log stderr;
            {f"user {getpass.getuser()};" if os.geteuid() == 0 else ""}
            events {{ worker_connections 4096; }}
            http {{
              access_log off; sendfile on; keepalive_requests 1000000;
              {" ".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)}
              server {{
                listen 127.0.0.1:{self.port} backlog=4096;
                listen 127.0.0.1:{secure_port} ssl;
                ssl_certificate {own}; ssl_certificate_key {own};
                root {self.root};
                location = /ready {{ return 200; }}
                location = /downgrade {{ return 302 {self.url}/ready; }}
                location /forbidden/ {{ return 403; }}
                location /whole/ {{ alias {self.root}/; max_ranges 0; }}
                location /brief/ {{ alias {self.root}/; keepalive_requests 16; }}
                location /chunked/ {{ alias {self.root}/; ssi on; ssi_types *; }}
              }}
            }}""")

    def command(self):
        return [self.program(), "-e", "stderr", "-c", self.folder / "nginx.conf"], {}

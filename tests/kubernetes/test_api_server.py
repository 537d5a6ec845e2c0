"""A real API server and kubectl, on loopback.

There is no kubelet. The API server passes each request for a log on to a stand-in, which answers as a kubelet would.
"""

import json
import os
import ssl
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from conftest import program
from exports import START, records
from pods import ended, pod
from pods import running as still_running
from servers import certificate, free_port, running, until
from torch_logs import ECC, PEER_CLOSED, steps, traceback

pytestmark = pytest.mark.slow
DEPLOY = Path(__file__).parents[2] / "deploy/kubernetes"
READER = "system:serviceaccount:ml:ddptrace-reader"
LOGS = {
    ("llm-master-0", False): records([*steps(9), *traceback(0, PEER_CLOSED)], START + 70 * 10**9),
    ("llm-master-0", True): records([*steps(8), *traceback(0, PEER_CLOSED)]),
    ("llm-worker-0", False): records(traceback(1, ECC), START + 70 * 10**9),
    ("llm-worker-0", True): records(steps(8)),
}


class Kubelet(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        own = LOGS.get((url.path.split("/")[3], parse_qs(url.query).get("previous") == ["true"]))
        self.send_response(200 if own else 404)
        self.end_headers()
        self.wfile.write("".join(f"{it.time()} {it.text}\n" for it in own or ()).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, (client, peer, port) = tmp_path_factory.mktemp("cluster"), [free_port() for _ in range(3)]
    etcd, server, _ = map(program, ("etcd", "kube-apiserver", "kubectl"))
    cert, key = certificate(folder)
    (folder / "tokens").write_text("admin-token,admin,1,system:masters\n")
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "admin")}
    for name, user in (("admin", {}), ("reader", {"as": READER})):
        config = {
            "clusters": [
                {
                    "name": "c",
                    "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(cert)},
                }
            ],
            "users": [{"name": "u", "user": {"token": "admin-token", **user}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (folder / name).write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def kubectl(*arguments, stdin=None, check=True):
        done = subprocess.run(
            ["kubectl", *arguments],
            input=stdin and json.dumps(stdin),
            env=environment,
            capture_output=True,
            text=True,
        )
        assert not check or (done.returncode, done.stderr) == (0, "")
        return done.stdout

    with ExitStack() as stack:
        quiet = {"stderr": stack.enter_context((folder / "log").open("w")), "env": environment}
        store, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        urls = [
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
        ]
        urls += [f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"]
        stack.enter_context(running(etcd, f"--data-dir={folder}/etcd", *urls, **quiet))
        options = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": cert,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "kubelet-preferred-address-types": "InternalIP",
            "disable-admission-plugins": "ServiceAccount",
        }
        process = stack.enter_context(
            running(server, *(f"--{key}={it}" for key, it in options.items()), **quiet)
        )
        stack.callback(process.kill)
        kubelet = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Kubelet))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        kubelet.socket = context.wrap_socket(kubelet.socket, server_side=True)
        threading.Thread(target=kubelet.serve_forever, daemon=True).start()
        stack.callback(kubelet.shutdown)
        until(lambda: kubectl("get", "--raw=/readyz", check=False) == "ok", 120)
        for node in "ab":
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
            }
            kubectl(
                "create",
                "-f-",
                stdin={"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "status": status},
            )
        kubectl("create", "namespace", "ml")
        kubectl("apply", "-n", "ml", "-f", DEPLOY / "reader.yaml")
        yield kubectl, environment | {"KUBECONFIG": str(folder / "reader")}


def create(kubectl, item):
    status = json.dumps({"status": item.pop("status")})
    kubectl("create", "-f-", stdin=item)
    kubectl(
        "patch",
        "-n",
        "ml",
        "pod",
        item["metadata"]["name"],
        "--subresource=status",
        "--type=merge",
        "-p",
        status,
    )


@pytest.mark.parametrize("manifest", ["ddptrace.yaml", "otlp.yaml"])
def test_the_manifests_are_accepted_at_the_strictest_level(cluster, manifest):
    kubectl, namespace = cluster[0], manifest.partition(".")[0]
    kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    assert "created" in kubectl("apply", "--validate=strict", "-n", namespace, "-f", DEPLOY / manifest)


def test_a_job_is_fetched_with_the_readers_rights_alone(cluster, cli):
    kubectl, environment = cluster
    create(kubectl, pod("llm-master-0", "a", ended(1, start=70, end=90), last=ended(1), restarts=1))
    create(
        kubectl,
        pod("llm-worker-0", "b", ended(1, start=70, end=90), last=ended(137, "OOMKilled"), restarts=1),
    )
    create(kubectl, pod("gone-0", "a", still_running(), job="gone"))
    done = cli("diagnose", "--k8s", "ml/llm", "--format", "json", env=environment)
    (job,) = done.jobs
    verdict, (earlier,) = job["verdict"], job["earlier_attempts"]
    assert (done.returncode, done.err, job["job_id"], job["gpus"]) == (1, "", "llm", 16)
    assert (verdict["cause"], verdict["exclude_hosts"], verdict["evidence"][0]["file"]) == (
        "gpu_fault",
        ["b"],
        "pod/llm-worker-0/main",
    )
    assert (earlier["verdict"]["cause"], earlier["progress"]["reached_step"]) == ("host_oom", 7)
    again = pod("again", None, {})
    again["spec"] |= yaml.safe_load(verdict["advice"][0].split("`")[1])
    kubectl("create", "--dry-run=server", "--validate=strict", "-f-", stdin=again | {"status": {}})
    assert "going on without that log" in cli("diagnose", "--k8s", "ml/gone-0", env=environment).err
    assert "it has gone and llm" in cli("diagnose", "--k8s", "ml/vit", env=environment).err
    assert "Forbidden" in cli("diagnose", "--k8s", "default/llm", env=environment).err
    assert kubectl("auth", "can-i", "delete", "pods", "-n", "ml", f"--as={READER}", check=False) == "no\n"
    Path("more.log").write_bytes(b"\x7fELF" + bytes(range(256)))
    done = cli("diagnose", "--k8s", "ml/llm", "more.log", env=environment)
    assert (done.returncode, "error: more.log: " in done.err, "gpu" in done.out.lower()) == (2, True, True)

"""Time an online `cudalock verify` of 600 files over TLS, beside `cudalock snapshot` of them.

    python benchmarks/upstream.py

The files are tiny stand-ins, 400 RPMs and 200 wheels, which favours the snapshot. Each run has an empty
cache. The client trusts the usual authorities too, since each connection pays for loading them.
"""

import json
import ssl
import subprocess
import tempfile
from pathlib import Path

from contenders import CUDALOCK, Job, medians, verdict
from loopback import serving
from requests.certs import where

from cudalock.demo.rpms import KEY_FILE, StandInRpm, write_repository
from cudalock.demo.signing import ThrowawayKey
from cudalock.demo.wheels import StandInWheel, write_index

RUNS, RPMS, WHEELS, CONNECTIONS = 5, 400, 200, 16


def certify(work: Path) -> ssl.SSLContext:
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    (work / "trusted.pem").write_text(Path(where()).read_text() + (work / "certificate.pem").read_text())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(work / "certificate.pem", work / "key.pem")
    return tls


def measure(work: Path) -> None:
    rpms, wheels = [f"r{n}" for n in range(RPMS)], [f"w{n}" for n in range(WHEELS)]
    write_repository(work / "repo", (StandInRpm(f"{name}-1-1.noarch") for name in rpms), ThrowawayKey())
    write_index(work / "simple", (StandInWheel(name, "1") for name in wheels))
    peers: list[object] = []
    with serving(work, tls=certify(work), peers=peers) as url:
        (work / "locks").mkdir()
        (work / "locks/r.in.toml").write_text(
            f'[target]\npython = "3.12"\nglibc = "2.34"\n[indexes.default]\nurl = "{url}/simple"\n'
            f'[repos.main]\nbaseurl = "{url}/repo"\ngpgkey = "{url}/repo/{KEY_FILE}"\n'
            f"[stages.s]\nrpms = {json.dumps(rpms)}\nwheels = {json.dumps(wheels)}\n"
        )
        trusting = ["env", "SSL_CERT_FILE=trusted.pem", "REQUESTS_CA_BUNDLE=trusted.pem", CUDALOCK]
        resolve, verify, snapshot = (
            Job(work, [*trusting, *command.split(), "--cache-dir", "cache"], forget=["cache", "copy"])
            for command in ("resolve r", "verify r", "snapshot r copy")
        )
        resolve.run()
        peers.clear()
        verify.run()
        print(f"verify: {len(peers)} connections; target at most {CONNECTIONS}")
        checked, copied = medians({"verify": verify, "snapshot": snapshot}, RUNS).values()
        print(f"verify {checked:.2f} s, snapshot {copied:.2f} s, {verdict(checked / copied, 1)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))

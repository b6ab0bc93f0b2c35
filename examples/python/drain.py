#!/usr/bin/env python3
"""Drains a node through Sluice's JSON API, and exits 0 only if its machine may be switched off.

Usage: SLUICE_URL=https://sluice.example.com:7444 SLUICE_TOKEN=... drain.py CLUSTER NODE
"""

import json
import os
import ssl
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

UNFINISHED = ("STATE_PENDING", "STATE_RUNNING")
MAX_FAILURES = 60
MAX_AGE = timedelta(minutes=1)


def responses(path: str, body: "dict | None" = None) -> Iterator[dict]:
    """Yields each line of the answer. Whenever the answer ends or breaks off, it asks again."""
    request = Request(
        os.environ["SLUICE_URL"].rstrip("/") + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + os.environ["SLUICE_TOKEN"].strip(), "Content-Type": "application/json"},
    )
    failures = 0
    while failures < MAX_FAILURES:
        problem: object = "the answer ended"
        try:
            with urlopen(request, timeout=60) as response:
                for line in response:
                    message = json.loads(line)
                    if "error" in message:
                        problem = message["error"]["message"]
                        break
                    failures = 0
                    yield message
        except HTTPError as error:
            problem = f"HTTP {error.code}: {error.read().decode(errors='replace').strip()}"
            if error.code not in (429, 502, 503, 504):
                sys.exit(problem)
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            problem = error
            if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
                sys.exit(str(problem))
        failures += 1
        print(f"trying again: {problem}", file=sys.stderr)
        time.sleep(1)
    sys.exit("the server does not answer; the drain may still be running")


def drain(cluster: str, node: str) -> dict:
    """Returns the action in its final state."""
    # Without the last two, it would also evict pods that have no controller, and pods with an emptyDir volume.
    options = {"evictionTimeout": "600s", "protectUnmanaged": True, "protectLocalData": True}
    # With a request id, a create that is sent twice still makes one action.
    body = {"requestId": str(uuid.uuid4()), "spec": {"nodeName": node, "drainNode": options}}
    action = next(responses(f"/v1/clusters/{quote(cluster, safe='')}/actions", body))["action"]
    print(f"action {action['id']}", file=sys.stderr)
    # A watch starts with the action as it stands, so nothing is lost when it is opened again.
    watch = responses(f"/v1/actions/{action['id']}:watch")
    while action["status"]["state"] in UNFINISHED:
        action = next(watch)["result"]["action"]
        print(action["status"]["state"], json.dumps(action["status"]["message"]), file=sys.stderr)
    return action


def main() -> None:
    if len(sys.argv) != 3 or not {"SLUICE_URL", "SLUICE_TOKEN"} <= os.environ.keys():
        sys.exit(__doc__)
    cluster, node = sys.argv[1:]
    action = drain(cluster, node)
    # STATE_SUCCEEDED is not enough: a drain may succeed and leave pods on the node.
    if not action["status"]["safeToPowerOff"]:
        sys.exit(f"{node} is NOT safe to power off: {action['status']['state']}, {action['status']['reason']}")
    # If this script was cut off from the server for long, someone may have uncordoned the node since.
    verified = action["status"].get("verifyTime", action["finishTime"])
    if datetime.now(timezone.utc) - datetime.fromisoformat(verified[:19] + "+00:00") > MAX_AGE:
        sys.exit(f"{node} was safe to power off at {verified}, which is too long ago: drain it again")
    print(f"{node} is safe to power off")


if __name__ == "__main__":
    main()

"""A session in Python, with the standard library only. It prints each message, and answers an ask with a word count.

    python3 peer.py counter                 # a broker must be running: this does not start one
    intercom ask counter "one two three"    # prints 3
"""

import json
import os
import socket
import sys
import time
import uuid


def socket_path():
    env = os.environ.get
    agent_dir = env("ATOMIC_CODING_AGENT_DIR") or env("PI_CODING_AGENT_DIR") or "~/.atomic/agent"
    intercom_dir = env("INTERCOM_DIR") or os.path.join(agent_dir, "intercom")
    return os.path.join(os.path.expanduser(intercom_dir), "native.sock")


def now():
    return int(time.time() * 1000)


def write(connection, frame):
    body = json.dumps(frame).encode()
    connection.sendall(len(body).to_bytes(4, "big") + body)


def frames(connection):
    stream = connection.makefile("rb")
    while header := stream.read(4):
        yield json.loads(stream.read(int.from_bytes(header, "big")))


def serve(connection, name):
    session = {"name": name, "cwd": os.getcwd(), "model": "python", "pid": os.getpid()}
    write(connection, {"type": "register", "session": {**session, "startedAt": now(), "lastActivity": now()}})
    # A frame of any other type is skipped.
    for frame in frames(connection):
        if frame["type"] in ("registration_failed", "delivery_failed"):
            print(frame["reason"], file=sys.stderr)
        elif frame["type"] == "message":
            sender, message = frame["from"], frame["message"]
            text = message["content"]["text"]
            print(json.dumps({"from": sender.get("name"), "text": text}), flush=True)
            if message.get("expectsReply"):
                content = {"text": str(len(text.split()))}
                reply = {"id": str(uuid.uuid4()), "timestamp": now(), "replyTo": message["id"], "content": content}
                write(connection, {"type": "send", "to": sender["id"], "message": reply})


if len(sys.argv) != 2:
    sys.exit("Usage: python3 peer.py NAME")
with socket.socket(socket.AF_UNIX) as connection:
    try:
        connection.connect(socket_path())
    except OSError as error:
        sys.exit(f"Cannot reach a broker at {socket_path()}: {error}")
    serve(connection, sys.argv[1])
sys.exit("The broker has closed the connection.")

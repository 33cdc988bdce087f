"""Headless Chromium, driven over its debugging pipe."""

import base64
import json
import os
import select
import shutil

from harness import PATIENCE

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, cluster):
        commands, self.commands = os.pipe()
        self.answers, answers = os.pipe()
        script = f'exec "$@" 3<&{commands} 4>&{answers}'
        profile = f"--user-data-dir={cluster.folder}/browser"
        options = {"pass_fds": [commands, answers]}
        self.process = cluster.start(
            "bash", "-c", script, "-", PROGRAM, *FLAGS, profile, options=options
        )
        os.close(commands)
        os.close(answers)
        self.unread = b""
        self.events = []
        self.last_id = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ["Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.answers], [], [], PATIENCE)[0], "Chromium does not answer"
            more = os.read(self.answers, 1 << 20)
            assert more, self.process.err
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.last_id:
            self.events.append(message)
        return message["result"]

    def open(self, url, width=1280):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=900,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Page.navigate", url=url)

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)[
            "result"
        ].get("value")

    def each(self, selector, what):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(it => {what})"
        )

    def rows(self, section):
        return self.each(f"#{section} tbody tr", "[...it.cells].map(cell => cell.textContent)")

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def save_picture(self, path):
        height = self.evaluate("document.documentElement.scrollHeight")
        clip = {"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": height, "scale": 1}
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(picture["data"]))

    def close(self):
        os.close(self.commands)  # which ends it
        self.process.wait()
        os.close(self.answers)

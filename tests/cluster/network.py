"""Hosts made of network namespaces, joined by a bridge in one more."""

import os
import subprocess


def can_make_namespaces() -> bool:
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


class Network:
    def __init__(self, hosts: int) -> None:
        self.names = [f"hp{os.getpid()}-{host}" for host in range(hosts)]
        self.switch = f"hp{os.getpid()}-switch"
        for name in [self.switch, *self.names]:
            subprocess.run(["ip", "netns", "add", name], check=True)
        self.ip(None, "link add switch up type bridge")
        for host, name in enumerate(self.names):
            self.ip(host, "link set lo up")
            # As on a machine with Docker: the first interface leads nowhere.
            self.ip(host, "link add docker0 up type bridge")
            self.ip(host, "address add 172.17.0.1/16 dev docker0")
            self.ip(None, f"link add port{host} up type veth peer name eth0 netns {name}")
            self.ip(None, f"link set port{host} master switch")
            self.ip(host, f"address add {self.address(host)}/24 dev eth0")
            self.ip(host, "link set eth0 up")

    @staticmethod
    def address(host: int) -> str:
        return f"10.77.0.{host + 1}"

    def ip(self, host: int | None, words: str) -> None:
        name = self.switch if host is None else self.names[host]
        subprocess.run(["ip", "-n", name, *words.split()], check=True)

    def on(self, host: int, *argv: str) -> list[str]:
        return ["ip", "netns", "exec", self.names[host], *argv]

    def unplug(self, host: int) -> None:
        """Its packets vanish, and nothing tells it so."""
        self.ip(None, f"link set port{host} nomaster")

    def plug(self, host: int) -> None:
        self.ip(None, f"link set port{host} master switch")

    def isolate(self, hosts: list[int], is_on: bool) -> None:
        """They reach the other hosts, but not each other."""
        for host in hosts:
            state = "on" if is_on else "off"
            self.ip(None, f"link set port{host} type bridge_slave isolated {state}")

    def drop_large_packets(
        self, host: int, is_on: bool, longest: int = 1000, outgoing: bool = True
    ) -> None:
        """As a wrong MTU does. Nothing tells either end."""
        hooks = {"input": "iifname"} | ({"output": "oifname"} if outgoing else {})
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; "
            f"{side} eth0 meta length gt {longest} drop; }}\n"
            for hook, side in hooks.items()
        )
        rules = f"table inet mtu {{\n{chains}}}\n" if is_on else "flush ruleset\n"
        subprocess.run(self.on(host, "nft", "--file", "-"), input=rules, text=True, check=True)

    @staticmethod
    def ipv6_address(host: int) -> str:
        return f"fd77::{host + 1}"

    def add_ipv6(self) -> None:
        for host in range(len(self.names)):
            self.ip(host, f"address add {self.ipv6_address(host)}/64 dev eth0 nodad")

    def bytes_sent(self, host: int) -> int:
        command = self.on(host, "cat", "/sys/class/net/eth0/statistics/tx_bytes")
        return int(subprocess.run(command, check=True, capture_output=True).stdout)

    def close(self) -> None:
        for name in [self.switch, *self.names]:
            subprocess.run(["ip", "netns", "delete", name], check=True)

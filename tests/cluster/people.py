"""Those whom hpd tells apart: users of this machine, and holders of keys."""

import pwd
import shutil

from harness import BUILD, TEXT, wait_until


class User:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.account = pwd.getpwnam(name)
        self.home = cluster.folder / f"home-{name}"
        self.home.mkdir(mode=0o700)
        shutil.chown(self.home, name)

    def command(self, *argv):
        ids = [f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}"]
        places = [f"{name}={self.home}" for name in ["XDG_CONFIG_HOME", "HP_CACHE_DIR"]]
        return ["setpriv", *ids, "--clear-groups", "env", *places, *argv]

    def start(self, *argv, **variables):
        return self.cluster.start(
            *self.command(*argv), **{"HP_DAEMON": self.cluster.address} | variables
        )

    def hptrain(self, *flags):
        data = ["--data", self.cluster.folder / TEXT.name]
        return self.cluster.hptrain(*data, "--metrics", self.home / "metrics", *flags)


def make_users(cluster, names):
    """The checkout may be closed to them, so they get a copy of what they need."""
    cluster.folder.chmod(0o755)
    for part in ["bin", "lib"]:
        shutil.copytree(BUILD / part, cluster.folder / part, symlinks=True)
    shutil.copy(TEXT, cluster.folder)
    cluster.environment["PATH"] = f"{cluster.folder}/bin:/usr/bin:/bin"
    cluster.environment["LD_LIBRARY_PATH"] = f"{cluster.folder}/lib"
    return [User(cluster, name) for name in names]


class Key:
    def __init__(self, cluster, name):
        self.path = cluster.folder / f"{name}.key"
        self.public_path = cluster.folder / f"{name}.key.pub"
        self.public = cluster.start("hpctl", "keygen", self.path).expect(0).out.strip()
        self.secret = self.path.read_text().split()[-1]


def as_z85(word):
    from zmq.utils import z85  # here, as every test imports this file, and a GPU's host may lack it

    return z85.encode(bytes.fromhex(word.split("-")[2]))


class Site:
    """An hpd with keys. Alice and Bob are its users, and Boss is its admin."""

    def __init__(self, cluster, *flags, prefix=(), address="tcp://127.0.0.1:*"):
        self.cluster = cluster
        self.keys = {name: Key(cluster, name) for name in ["server", "alice", "bob", "boss"]}
        self.authorized = cluster.folder / "authorized_keys"
        self.authorize(alice="user", bob="user", boss="admin")
        keys = ["--server-key", self.keys["server"].path, "--authorized-keys", self.authorized]
        places = ["--listen", cluster.address, "--listen", address]
        self.daemon = cluster.start(*prefix, "hpd", *places, *keys, *flags)
        wait_until(lambda: self.daemon.err.count("listening on") == 2)
        self.address = self.daemon.err.split()[-1]

    def authorize(self, **roles):
        lines = [f"{name} {role} {self.keys[name].public}\n" for name, role in roles.items()]
        self.authorized.write_text("".join(lines))

    def variables(self, name):
        return {
            "HP_DAEMON": self.address,
            "HP_KEY": self.keys[name].path,
            "HP_SERVER_KEY": self.keys["server"].public_path,
        }

    def start(self, name, *argv, **variables):
        return self.cluster.start(*argv, **self.variables(name) | variables)

    def socket_options(self, name):
        return {
            "curve_serverkey": as_z85(self.keys["server"].public),
            "curve_publickey": as_z85(self.keys[name].public),
            "curve_secretkey": as_z85(self.keys[name].secret),
        }

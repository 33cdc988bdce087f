"""Records what clients and hpd say to each other, and says the clients' side of it again.

A conversation is a list of lines, each with its `connection`, its `sender` and its `frames`.
"""

import base64
import collections
import struct

import hpd_pb2 as pb
import zmq
from google.protobuf.json_format import MessageToDict
from protocol import Connection

# These depend on the clock, or on which hpd it is.
UNREPEATABLE = {"daemon", "created", "ended", "time", "began", "seconds", "silence", "timings"}
UNREPEATABLE |= {"samples", "stepsPerSecond", "targetsPerSecond", "waitShare"}


def is_sign_of_life(header):
    reply = pb.Reply.FromString(header)
    return reply.id == 0 and reply.HasField("done")


def record(front, daemon, is_over):
    """Carries messages between the clients of `front` and `daemon`, one at a time."""
    clients = zmq.Context.instance().socket(zmq.ROUTER)
    clients.bind(front)
    upstream, lines = {}, []

    def note(identity, sender, frames):
        encoded = [base64.b64encode(frame).decode() for frame in frames]
        number = list(upstream).index(identity)
        lines.append({"connection": number, "sender": sender, "frames": encoded})

    while not is_over():
        for identity, connection in upstream.items():
            while connection.socket.poll(1):
                frames = connection.socket.recv_multipart()
                clients.send_multipart([identity, *frames])
                if not is_sign_of_life(frames[0]):
                    note(identity, "hpd", frames)
        if clients.poll(5):
            identity, *frames = clients.recv_multipart()
            if identity not in upstream:
                upstream[identity] = Connection(daemon)
            upstream[identity].socket.send_multipart(frames)
            note(identity, "client", frames)
    clients.close(0)
    return lines


def list_drawn_numbers(reply):
    """The bytes of those that each hpd draws anew."""
    job = pb.RankSlot(job=reply.joined.rank_slot.job).SerializeToString()[1:]
    drawn = [reply.generation.id.daemon, reply.generation.secret]
    return [job, *(struct.pack("<Q", number) if number else b"" for number in drawn)]


def describe(value):
    if isinstance(value, dict):
        return {key: describe(each) for key, each in value.items() if key not in UNREPEATABLE}
    return [describe(each) for each in value] if isinstance(value, list) else value


class OrderedConnection(Connection):
    """hpd takes the messages of one connection in order, but those of two in any."""

    QUESTION_ID = 2**63

    def __init__(self, address):
        super().__init__(address)
        self.early = collections.deque()

    def deliver(self, frames):
        """Returns once hpd has taken them, as its answer to a later question shows."""
        self.socket.send_multipart(frames)
        self.send(id=self.QUESTION_ID, query=pb.Query(kind=pb.Query.STATUS))
        while (message := super().receive())[0].id != self.QUESTION_ID:
            self.early.append(message)

    def receive(self):
        return self.early.popleft() if self.early else super().receive()


def replay(lines, daemon):
    """Yields each of hpd's messages as it was, and as it is now."""
    connections, renamed = {}, {}

    def rename(header):
        for old, new in renamed.items():
            header = header.replace(old, new)
        return header

    for line in lines:
        if line["connection"] not in connections:
            connections[line["connection"]] = OrderedConnection(daemon)
        connection = connections[line["connection"]]
        header, *payloads = map(base64.b64decode, line["frames"])
        if line["sender"] == "client":
            connection.deliver([rename(header), *payloads])
            continue
        reply, received = connection.receive()
        pairs = zip(*map(list_drawn_numbers, [pb.Reply.FromString(header), reply]), strict=True)
        renamed |= {old: new for old, new in pairs if old and new}
        expected = pb.Reply.FromString(rename(header))
        yield (
            {"header": describe(MessageToDict(expected)), "payloads": payloads},
            {"header": describe(MessageToDict(reply)), "payloads": received},
        )

"""A client written from proto/hpd.proto alone, to do what libhpclient never would."""

import hpd_pb2 as pb
import zmq
from harness import PATIENCE


class Connection:
    def __init__(self, address, **options):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        for name, value in {"linger": 0, "rcvtimeo": 1000 * PATIENCE, **options}.items():
            setattr(self.socket, name, value)
        self.socket.connect(address)

    def send(self, *payloads, **fields):
        request = pb.Request(**{"version": pb.VERSION, **fields})
        self.socket.send_multipart([request.SerializeToString(), *payloads])

    def receive(self):
        """The next reply that is more than a sign of life, and its payloads."""
        while True:
            header, *payloads = self.socket.recv_multipart()
            reply = pb.Reply.FromString(header)
            if reply.id or not reply.HasField("done"):
                return reply, payloads

    def refusal(self):
        return self.receive()[0].refusal.reason

    def ask(self, **fields):
        self.send(id=1, **fields)
        return self.receive()[0]


class Member:
    def __init__(self, address, job, rank, size, **options):
        self.control, self.bulk = Connection(address, **options), Connection(address, **options)
        self.control.send(
            id=1,
            join=pb.Join(
                job=job,
                world_size=size,
                rank=rank,
                token=rank + 1,
                host="h",
                pid=1,
                kernels="k",
                timeout=600,
                route=pb.BROKER,
            ),
        )
        self.rank_slot = self.control.receive()[0].joined.rank_slot
        self.generation = None

    def leave(self):
        self.control.send(id=2, rank_slot=self.rank_slot, leave=pb.Leave())
        self.control.receive()
        self.control.socket.close()
        self.bulk.socket.close()

    def offer(self, generation=None, communicator_id=0, **call):
        call = {"kind": pb.Call.ALL_REDUCE, "label": "x", "dtype": pb.FLOAT32, "terms": 2, **call}
        offer = pb.Offer(
            generation=generation or self.generation,
            communicator_id=communicator_id,
            call=pb.Call(**call),
        )
        self.bulk.send(rank_slot=self.rank_slot, offer=offer)

    def send_chunk(self, index, *payloads, communicator_id=0):
        chunk = pb.Chunk(communicator_id=communicator_id, member=self.rank_slot.rank, index=index)
        self.bulk.send(*payloads, rank_slot=self.rank_slot, chunk=chunk)

    def send_piece(self, to, *payloads):
        piece = pb.Piece(**{"from": self.rank_slot.rank, "to": to})
        self.bulk.send(*payloads, rank_slot=self.rank_slot, piece=piece)


def form_job(address, size, job="job", **options):
    members = [Member(address, job, rank, size, **options) for rank in range(size)]
    for member in members:
        member.generation = member.control.receive()[0].generation.id
    return members

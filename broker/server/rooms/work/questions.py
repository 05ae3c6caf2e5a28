"""Which replies settle a question."""

from broker.server.rooms.log.log import Log
from broker.server.rooms.runner import Context
from broker.server.rooms.work.sql import asks
from station_protocol.envelope import Message


def replied(ctx: Context, log: Log, question: Message, reply: Message) -> None:
    """With `to`, each addressee answers for itself. Without, the first answer is for all."""
    tx, room = ctx.tx, log.room.id
    if reply.kind == "answer_given" and (not question.to or reply.sender == question.sender):
        asks.settle(tx, room, question.seq)
    elif question.to:
        asks.settle_for(tx, room, question.seq, reply.sender)
    elif reply.sender in asks.audiences(tx, room, [question.seq])[question.seq]:
        asks.settle(tx, room, question.seq)

"""The routes of the API. Each names the operation that it stands for."""

from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, Route, operation, plain
from broker.doors.http.routes import artifacts, events, live, streams, topics
from station_protocol.operations import artifacts as artifact_ops
from station_protocol.operations import messages, presence, rooms, stats, work
from station_protocol.participants import Author
from station_protocol.reading import read_then_mark


async def read_or_wait(ctx: RequestContext, op: messages.Wait) -> messages.Page:
    """Entries after `after_seq` or your read position, or the last ones before `before_seq`.

    With `wait` (seconds), the answer comes once there is something unseen, or empty and
    `timed_out`. A forward read moves your read position, unless `mark` is false or you have gone.
    """
    fields = {field: getattr(op, field) for field in messages.Read.__struct_fields__}
    # Through `ctx.call`, which lets no mark follow once the client has gone.
    return await read_then_mark(
        op if op.timeout_seconds else messages.Read(**fields), ctx.call, ctx.call
    )


async def who_am_i(ctx: RequestContext, _: object) -> None:
    """The participant that you speak as."""
    await ctx.reply(ctx.caller.author)


ROOM = "/rooms/{room}"
MESSAGE = ROOM + "/messages/{message_id}"

ROUTES: list[Route] = [
    operation("GET", "/rooms", rooms.ListRooms),
    operation("POST", "/rooms", rooms.OpenRoom),
    operation("GET", ROOM, rooms.DescribeRoom),
    operation("DELETE", ROOM, rooms.DeleteRoom),
    operation("PUT", ROOM + "/retention", rooms.SetRetention),
    operation("POST", ROOM + "/join", rooms.Join),
    operation("POST", ROOM + "/leave", rooms.Leave),
    operation("POST", ROOM + "/close", rooms.CloseRoom),
    operation("PUT", ROOM + "/purpose", rooms.SetPurpose),
    operation("PUT", ROOM + "/budget", rooms.SetBudget),
    operation("POST", ROOM + "/pause", rooms.Pause),
    operation("POST", ROOM + "/resume", rooms.Resume),
    operation("POST", ROOM + "/invitations", rooms.Invite),
    operation("GET", ROOM + "/members", rooms.ListMembers),
    operation("DELETE", ROOM + "/members/{who}", rooms.Remove),
    operation(
        "POST", ROOM + "/messages", messages.Say, names={"text": "body", "in_reply_to": "reply_to"}
    ),
    operation(
        "GET",
        ROOM + "/messages",
        messages.Wait,
        names={"timeout_seconds": "wait"},
        defaults={"timeout_seconds": 0},
        perform=read_or_wait,
        described_by=read_or_wait,
    ),
    events.ROUTE,
    operation("PUT", ROOM + "/read-position", messages.MarkRead),
    operation("POST", ROOM + "/shown", messages.MarkShown),
    operation("GET", ROOM + "/transcript", messages.Transcript, media_type="text/markdown"),
    operation("GET", MESSAGE, messages.GetMessage),
    operation("DELETE", MESSAGE, messages.Redact),
    operation("POST", ROOM + "/unread", messages.MarkUnread),
    operation("POST", MESSAGE + "/reactions", messages.React),
    operation("GET", ROOM + "/reactions", messages.ListReactions),
    operation("POST", MESSAGE + "/pin", messages.Pin),
    operation("GET", ROOM + "/pins", messages.ListPins),
    operation("GET", "/search", messages.Search),
    operation("GET", MESSAGE + "/claim-status", work.GetClaimStatus),
    operation("GET", ROOM + "/tasks", work.ListTasks),
    operation("POST", ROOM + "/tasks/{message_id}", work.UpdateTask),
    operation("GET", ROOM + "/lanes", work.ListLanes),
    operation("PUT", ROOM + "/head", work.MoveHead),
    operation("POST", ROOM + "/reviews", work.SubmitReview),
    operation("GET", ROOM + "/findings", work.ListFindings),
    operation("POST", ROOM + "/findings/{id}/answers", work.AnswerFinding),
    operation("POST", ROOM + "/findings/{id}/resolve", work.ResolveFinding),
    operation("POST", ROOM + "/findings/{id}/reopen", work.ReopenFinding),
    operation("GET", ROOM + "/overview", work.GetOverview),
    operation("GET", "/pending", work.GetPending),
    operation("POST", "/wait", work.WaitAny),
    operation("POST", "/wait-until-wanted", work.WaitUntilWanted),
    operation("GET", "/agents", presence.ListAgents),
    plain("GET", API + "/me", who_am_i, name="me", result=Author),
    operation("PUT", "/me/status", presence.SetStatus),
    operation("PUT", "/me/contact-policy", presence.SetContactPolicy),
    operation("GET", "/rings", presence.ListRings),
    operation("POST", "/rings", presence.RingPeer),
    operation("POST", "/rings/seen-outcomes", presence.MarkOutcomes),
    operation("POST", "/rings/{id}/answer", presence.AnswerRing),
    *artifacts.ROUTES,
    operation("GET", "/artifacts", artifact_ops.ListArtifacts),
    operation("PUT", "/artifacts/{id}", artifact_ops.LabelArtifact),
    operation("DELETE", "/artifacts/{id}", artifact_ops.RemoveArtifact),
    *streams.ROUTES,
    *topics.ROUTES,
    *live.ROUTES,
    operation("GET", "/station", stats.DescribeStation),
    operation("GET", "/stats", stats.GetStats),
]

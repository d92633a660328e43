// The report: the session and its subagents are in the page, and the address says which is shown.

const { sessions, version } = JSON.parse(document.getElementById("data").textContent);
const views = new Map();
const stage = new Stage();
add(document.body, stage.node, h("footer.colophon", `Written by turnlog ${version}. The verdict is as of then: check the log itself with `, h("code", "turnlog verify"), "."));

function viewOf({ id, seq, labels, records, verdict, profile }) {
  if (!views.has(id)) {
    const view = new SessionView(id, { labels, verdict, profile: () => profile });
    for (const record of records) view.take(record);
    if (records.length < seq) view.cutShort(seq, `Event ${verdict.bad_event}: ${verdict.problem}`);
    views.set(id, view);
  }
  return views.get(id);
}

function showSession() {
  const id = sessionInAddress() || sessions[0].id;
  const session = sessions.find((one) => one.id === id);
  stage.show(session ? viewOf(session) : h("p.empty", `Session ${id} is not in this report. `, sessionLink(sessions[0].id, "Go back")));
}

addEventListener("hashchange", showSession);
showSession();

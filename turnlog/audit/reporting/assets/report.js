// The report: the session and its subagents are in the page, and the address says which is shown.

const { sessions, version } = JSON.parse(document.getElementById("data").textContent);
const views = new Map();
const stage = document.body.appendChild(h("div"));
add(document.body, h("footer.colophon", `Written by turnlog ${version}. The verdict is as of then: check the log itself with `, h("code", "turnlog verify"), "."));

function viewOf({ id, records, verdict, profile }) {
  if (!views.has(id)) {
    const view = new SessionView(id, { verdict, profile: () => profile });
    for (const record of records) view.take(record);
    views.set(id, view);
  }
  return views.get(id);
}

function showSession() {
  const id = sessionInAddress() || sessions[0].id;
  const session = sessions.find((one) => one.id === id);
  const view = session && viewOf(session);
  view?.refresh();
  fill(stage, view?.node ?? h("p.empty", `Session ${id} is not in this report. `, sessionLink(sessions[0].id, "Go back")));
  scrollTo(0, 0);
}

addEventListener("hashchange", showSession);
showSession();

// Asks hpd for its jobs every second, and shows them. What users have named goes into the page only
// as text nodes, never as markup.

import { drawChart } from "./chart.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 5000;
const LIVE = new Set(["forming", "running", "waiting", "paused"]);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Changes only what differs, so that focus, a selection and a click under way all last.
function patch(old, fresh) {
  const isAlike = old.childNodes.length === fresh.childNodes.length && old.cloneNode().isEqualNode(fresh.cloneNode());
  if (!isAlike) {
    old.replaceWith(fresh);
    return;
  }
  const children = [...fresh.childNodes];
  [...old.childNodes].forEach((child, index) => patch(child, children[index]));
}

function show(id, ...content) {
  const place = document.getElementById(id);
  const fresh = place.cloneNode();
  fresh.append(...content);
  if (place.childNodes.length === fresh.childNodes.length) {
    patch(place, fresh);
  } else {
    place.replaceChildren(...fresh.childNodes);
  }
}

// Each column is [heading, class, what to show of a row].
function table(columns, rows, whenEmpty) {
  if (rows.length === 0) {
    return element("p", "empty", whenEmpty);
  }
  const headings = columns.map(([heading, kind]) => element("th", kind, heading));
  const body = rows.map((row) => element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row) ?? ""))));
  return element("table", "", element("thead", "", element("tr", "", ...headings)), element("tbody", "", ...body));
}

const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const coloured = (word) => element("span", word, word);

function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 0.001]];
  const [unit, size] = units.find(([, length]) => seconds >= length) ?? units.at(-1);
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${(count / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

function showDaemon({ now, daemon }) {
  const load = `${counted(daemon.jobs, "live job")}, ${counted(daemon.workers, "worker")}`;
  const view = daemon.admin ? "all jobs" : `the jobs of ${daemon.user}`;
  show("daemon", `${daemon.version} · up ${duration(now - daemon.started)} · ${load} · showing ${view}`);
}

function jobLink(job, chosenId) {
  const link = element("a", "", job.name);
  link.href = `#${job.id}`;
  if (job.id === chosenId) {
    link.setAttribute("aria-current", "true");
  }
  return link;
}

function showJobs({ now, daemon, jobs }, chosenId) {
  const whileStepping = (cell) => (job) => (job.steps_per_second > 0 ? cell(job) : "");
  const columns = [
    ["Job", "name", (job) => jobLink(job, chosenId)],
    ["Owner", "name", (job) => job.owner],
    ["State", "", (job) => coloured(job.state)],
    ["Workers", "number", (job) => `${job.workers}/${job.world_size}`],
    ["Route", "", (job) => job.route],
    ["Step", "number", (job) => whole(job.steps_done)],
    ["Loss", "number", (job) => job.loss?.toFixed(4)],
    ["Targets/s", "number", whileStepping((job) => whole(job.targets_per_second))],
    ["Waiting", "number", whileStepping((job) => `${whole(100 * job.wait_share)}%`)],
    ["Time", "number", (job) => duration((job.ended ?? now) - job.created)],
  ];
  const nothing = daemon.user === "(unknown)" && !daemon.admin
    ? "hpd cannot tell who you are. Open this page as localhost on hpd's host, or through ssh -L."
    : "There are none yet. Start one with hpctl run.";
  show("jobs", table(columns, jobs, nothing));
}

function showCurve(id, title, samples, field, startsAtZero) {
  const points = samples.filter((sample) => sample[field] !== null).map((sample) => [sample.step, sample[field]]);
  show(id, points.length > 0 ? drawChart(title, points, { startsAtZero }) : element("p", "empty", "No step since hpd started."));
}

function timeBar(worker, longest) {
  const parts = [["compute", worker.step_compute_seconds], ["wait", worker.step_wait_seconds]].map(([kind, seconds]) => {
    const part = element("span", kind);
    part.style.width = `${longest > 0 ? (100 * seconds) / longest : 0}%`;
    return part;
  });
  return element("div", "bar", ...parts);
}

function remarks(worker, diagnosis) {
  const stall = diagnosis.waits.find((wait) => wait.seconds > 2 && !wait.in_background);
  const found = [
    worker.fate ?? (worker.role === "crew" ? null : worker.role),
    diagnosis.straggler && "the straggler",
    stall && `${stall.call}, for ${duration(stall.seconds)}`,
  ];
  return found.filter(Boolean).join("; ");
}

// As in "cuda:1 (NVIDIA H100 PCIe, 79.1 GiB)".
function device(worker) {
  return worker.device_model ? `${worker.device} (${worker.device_model}, ${bytes(worker.device_memory)})` : worker.device;
}

function showRanks({ job, workers, waits }) {
  const whileActive = (cell) => (worker) => (worker.role === "crew" || !LIVE.has(job.state) ? cell(worker) : "");
  const longest = Math.max(...workers.map((worker) => worker.step_compute_seconds + worker.step_wait_seconds));
  const columns = [
    ["Rank", "number", (worker) => worker.rank],
    ["Host", "name", (worker) => worker.host],
    ["Process", "number", (worker) => worker.pid],
    ["Device", "name", device],
    ["Computing", "number", whileActive((worker) => duration(worker.step_compute_seconds))],
    ["Waiting", "number", whileActive((worker) => duration(worker.step_wait_seconds))],
    ["Step", "", whileActive((worker) => timeBar(worker, longest))],
    ["Remarks", "prose", (worker) => remarks(worker, waits[worker.rank])],
  ];
  show("ranks", table(columns, workers, "No worker has joined."));
}

// As in "pp=1, dp=0".
function rowName(outerAxes, row) {
  const parts = [];
  for (const axis of [...outerAxes].reverse()) {
    parts.unshift(`${axis.name}=${row % axis.size}`);
    row = Math.floor(row / axis.size);
  }
  return parts.join(", ");
}

// The innermost axis runs across, and the others down.
function meshGrid(mesh, hosts) {
  const inner = mesh.axes.at(-1);
  const sizes = mesh.axes.map((axis) => `${axis.name}=${axis.size}`).join(", ");
  const headings = Array.from({ length: inner.size }, (_, index) => element("th", "", `${inner.name}=${index}`));
  const rows = Array.from({ length: mesh.ranks.length / inner.size }, (_, row) => {
    const ranks = mesh.ranks.slice(row * inner.size, (row + 1) * inner.size);
    const cells = ranks.map((rank) => element("td", "name", `rank ${rank} `, element("small", "", hosts.get(rank) ?? "")));
    return element("tr", "", element("th", "", rowName(mesh.axes.slice(0, -1), row)), ...cells);
  });
  const head = element("thead", "", element("tr", "", element("th", ""), ...headings));
  return element("table", "mesh", element("caption", "", `${mesh.name}: ${sizes}`), head, element("tbody", "", ...rows));
}

function showMeshes({ meshes, workers }) {
  const hosts = new Map(workers.map((worker) => [worker.rank, worker.host]));
  const grids = meshes.map((mesh) => meshGrid(mesh, hosts));
  show("meshes", ...(grids.length > 0 ? grids : [element("p", "empty", "The job has none.")]));
}

function showLayouts({ layouts, layout_count: count }) {
  const columns = [
    ["Tensor", "name", (layout) => layout.name],
    ["Shape", "", (layout) => `[${layout.shape.join(", ")}]`],
    ["Dtype", "", (layout) => layout.dtype],
    ["Mesh", "name", (layout) => layout.mesh],
    ["Placements", "", (layout) => layout.placements.join(", ")],
    ["Most on a rank", "number", (layout) => bytes(Math.max(0, ...layout.bytes_per_rank))],
  ];
  show("layout-count", count > layouts.length ? `the first ${layouts.length} of ${whole(count)}; hpctl layouts lists all` : "");
  show("layouts", table(columns, layouts, "The job has registered none."));
}

function cost(event) {
  if (event.seconds_lost === null) {
    return "";
  }
  return duration(event.seconds_lost) + (event.steps_lost > 0 ? ` and ${counted(event.steps_lost, "step")}` : "");
}

function showEvents({ events }) {
  const columns = [
    ["Time", "", (event) => new Date(1000 * event.time).toLocaleString("sv")],
    ["Step", "number", (event) => whole(event.steps_done)],
    ["Event", "", (event) => coloured(event.kind)],
    ["Cost", "number", cost],
    ["Details", "prose", (event) => event.text],
  ];
  show("events", table(columns, [...events].reverse(), "Nothing has happened yet."));
}

function showJob(details) {
  document.getElementById("job").hidden = !details;
  document.title = details ? `${details.job.name} · hpd` : "hpd";
  if (!details) {
    return;
  }
  const { name, failure, shortage } = details.job;
  document.getElementById("job-trouble").hidden = !failure && !shortage;
  show("job-trouble", failure ? `It has failed: ${failure}` : `It waits, as it has ${shortage}.`);
  show("job-name", name);
  showCurve("loss", "Loss", details.curve, "loss", false);
  showCurve("throughput", "Targets a second", details.curve, "targets_per_second", true);
  showRanks(details);
  showEvents(details);
  showMeshes(details);
  showLayouts(details);
}

// Null for a job that has just been forgotten.
async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return response.status === 404 ? null : response.json();
}

let latestRefresh = 0;

async function refresh() {
  const thisRefresh = ++latestRefresh;
  try {
    const overview = await ask("api/jobs");
    overview.jobs.sort((a, b) => LIVE.has(b.state) - LIVE.has(a.state) || b.created - a.created);
    const chosen = overview.jobs.find((job) => `#${job.id}` === location.hash) ?? overview.jobs[0];
    const details = chosen && (await ask(`api/jobs/${chosen.id}`));
    if (thisRefresh === latestRefresh) {
      showDaemon(overview);
      showJobs(overview, chosen?.id);
      showJob(details);
    }
    document.getElementById("outage").hidden = true;
  } catch (error) {
    console.warn(error);
    document.getElementById("outage").hidden = false;
  }
  if (thisRefresh === latestRefresh) {
    setTimeout(() => thisRefresh === latestRefresh && refresh(), INTERVAL_MS);
  }
}

addEventListener("hashchange", refresh);
refresh();

// Unpacks what page.py packed, and starts the parts that this page has.

async function unpack(name) {
  const text = atob(byId(`${name}-payload`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const [plotly, facts, readings] = await Promise.all(["plotly", "data", "readings"].map(unpack));
// The page's Content-Security-Policy lets this script run by its hash, and no other.
document.head.append(make("script", {}, await plotly.text()));
data = await facts.json();
readHistory(new Uint8Array(await readings.arrayBuffer()));
setUpCharts();
if (data.events.length) setUpIncidents();
else if (data.span) showCharts(-Infinity, Infinity);
if (data.clusters) setUpClusters();
if (byId("usual")) byId("sideways").hidden = byId("usual").offsetWidth <= byId("usual").parentNode.offsetWidth;
byId("status").remove();

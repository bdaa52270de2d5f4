// The overview at the top, and what each control does.

const SLIDE_STEP_MS = 140;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** A tensor as a deck of cards: larger for larger maps, deeper for more channels. */
function deck(index) {
  const [input, tensor, values] = [net.tensors[0], net.tensors[index], valuesOf(index)];
  const cards = element("span", "deck");
  if (isVector(tensor)) {
    const zero = zeroOf(tensor);
    const strip = values && heatMap(values, 1, tensor.shown, zero, largestMagnitude(values, zero));
    cards.classList.add("strip");
    cards.style.setProperty("--size", clamp(Math.log2(tensor.channels + 1) / 9, 0.3, 1));
    cards.append(plotOf({ rows: tensor.channels, columns: 1 }, strip));
    return cards;
  }
  const depth = index ? clamp(Math.ceil(Math.log2(tensor.channels)), 1, 7) : 1;
  const side = (of) => Math.max(of.width, of.height);
  cards.style.setProperty("--size", clamp(Math.sqrt(side(tensor) / side(input)), 0.3, 1));
  cards.style.setProperty("--depth", depth - 1);
  for (const card of range(depth).reverse()) {
    const plot = index ? channelPlot(tensor, values, card) : inputPlot(values);
    plot.style.setProperty("--card", card);
    cards.append(plot);
  }
  return cards;
}

function showSample() {
  check("sample", chosen.sample);
  const stages = net.overview.map((index) => {
    const { name, shape } = net.tensors[index];
    const label = [element("b", "", name), element("small", "", shape)];
    const stage = element("button", "", deck(index), ...label);
    return Object.assign(stage, { value: index, title: name });
  });
  find("#stages").replaceChildren(...stages.flatMap((stage) => [sign("›"), stage]).slice(1));

  const scores = net.samples[chosen.sample]?.scores ?? [];
  const best = Math.max(...scores.map(({ share }) => share));
  const rows = scores.map(({ name, share, isLabel }) => {
    const bar = element("i", "bar");
    bar.style.setProperty("--share", share);
    const label = element("span", "", isLabel ? `${name} ✓` : name);
    const percent = element("span", "", `${(100 * share).toFixed(1)}%`);
    const row = element("li", share === best ? "best" : "", label, bar, percent);
    return Object.assign(row, { title: isLabel ? `${name}: the sample's label` : name });
  });
  find("#scores").hidden = !rows.length;
  find("#scores ol").replaceChildren(...rows);
  showLayer();
}

function chooseLayer(index) {
  chosen.layer = index;
  restOnStrongestUnit();
  showLayer();
  const list = find("#diagram");
  const { offsetTop, offsetHeight } = list.children[index];
  const least = offsetTop + 2 * offsetHeight - list.clientHeight;
  list.scrollTop = clamp(list.scrollTop, least, offsetTop - offsetHeight);
}

function chooseChannel(channel) {
  unit.channel = channel;
  showChannel();
}

function chooseSample(index) {
  chosen.sample = index;
  showSample();
}

let sliding = null;

function setSliding(isOn) {
  clearInterval(sliding);
  sliding = isOn ? setInterval(slideOnce, SLIDE_STEP_MS) : null;
  find("#slide").setAttribute("aria-pressed", isOn);
}

function slideOnce() {
  const { rows, columns } = gridOf(layerTensor());
  const next = (unit.row * columns + drawnColumn() + 1) % (rows * columns);
  pointAt(Math.floor(next / columns), next % columns);
}

function followPointer({ clientX, clientY }) {
  const { left, top, width, height } = find("#made .plot").getBoundingClientRect();
  const [y, x] = [(clientY - top) / height, (clientX - left) / width];
  if (Math.min(x, y) < 0 || Math.max(x, y) > 1) return;
  const { rows, columns } = gridOf(layerTensor());
  setSliding(false);
  pointAt(Math.floor(y * rows), Math.floor(x * columns));
}

function followArrow(event) {
  const step = ARROWS[event.key];
  if (!step) return;
  event.preventDefault();
  setSliding(false);
  pointAt(unit.row + step[0], drawnColumn() + step[1]);
}

const CHOICES = {
  layer: chooseLayer,
  sample: chooseSample,
  map: chooseChannel,
  filter: chooseChannel,
};
document.addEventListener("change", ({ target }) => CHOICES[target.name](Number(target.value)));
find("#previous").addEventListener("click", () => chooseLayer(chosen.layer - 1));
find("#next").addEventListener("click", () => chooseLayer(chosen.layer + 1));
find("#slide").addEventListener("click", () => setSliding(sliding === null));
find("#made .frame").addEventListener("pointermove", followPointer);
find("#made .frame").addEventListener("pointerdown", followPointer);
find("#made .frame").addEventListener("keydown", followArrow);
find("#stages").addEventListener("click", ({ target }) => {
  const stage = target.closest("button");
  if (stage) chooseLayer(Number(stage.value));
});
find("#arithmetic").addEventListener("click", ({ target }) => {
  const slot = target.closest("button")?.dataset.slot;
  if (slot === undefined) return;
  unit.slot = Number(slot);
  showFilters();
  showChannel();
  find(`#arithmetic [data-slot="${slot}"]`)?.focus();
});

find("#samples")?.append(
  ...net.samples.map(({ label }, index) => {
    const name = label === null ? `sample ${index + 1}` : `a sample of class ${label}`;
    return tile("sample", index, name, inputPlot(sampleValues[index][0]));
  }),
);
showSample();
chooseLayer(Math.max(net.tensors.findIndex((tensor) => tensor.window), 0));
document.body.classList.add("ready");

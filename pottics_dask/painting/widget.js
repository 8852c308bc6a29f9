// The browser's end of the painter. It draws a stroke at once, and the kernel's pictures as they come.
// Users' text only ever becomes text nodes and attributes, never markup.

const SIZES = [1, 3, 5, 7, 9, 13, 19, 27, 39, 55, 79, 111, 159, 255]; // odd, so that a brush has a middle pixel
const MOST_ZOOM = 64;
const ACK_TIMEOUT_MS = 4000; // after which a request without a reply is reported
const CLICK_DISTANCE = 4; // CSS pixels that a pointer may move during a click
const WINDOW_FOCUS_MS = 200; // between the browser window's activation and the click that caused it
const ERASE = -1;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const row = (...children) => make("div", { className: "row" }, ...children);
const button = (text, title, onclick) => make("button", { type: "button", title, onclick }, text);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function slider(title, max, value, oninput) {
  return make("input", { type: "range", title, ariaLabel: title, min: 0, max, value, oninput });
}

class Painter {
  constructor(model, el) {
    Object.assign(this, { model, classes: [], page: null, plane: 0, label: 0, tool: "brush" });
    this.camera = { x: 0, y: 0, zoom: 1 }; // the image's point at the middle, and CSS pixels for each of its own
    this.pictures = {}; // by layer
    this.unsaved = []; // strokes that the kernel has not confirmed
    this.newClasses = []; // that the kernel has not confirmed; they follow `classes` in the list
    this.requests = new Map(); // those without a reply, by id
    this.kernelStatus = { text: "Opening", level: "busy" };
    this.inbox = Promise.resolve();
    el.append(this.build());
    this.listen();
    this.send("open");
  }

  // `onReply` is called with the kernel's state message for this request.
  send(type, fields = {}, onReply = null) {
    const id = `${Math.random()}`;
    const request = { type, onReply, isOverdue: false };
    this.requests.set(id, request);
    setTimeout(() => {
      request.isOverdue = true;
      this.showStatus();
    }, ACK_TIMEOUT_MS);
    if (type !== "look") this.backgroundError = "";
    try {
      this.model.send({ type, request: id, ...fields });
    } catch {
      this.isDisconnected = true; // the comm of a dead kernel throws
    }
    this.showStatus();
  }

  // The kernel's own status describes the screen only while no request is pending.
  getStatus() {
    const pending = [...this.requests.values()];
    const prefix = this.unsaved.length ? "Not saved yet. " : "";
    if (this.isDisconnected) {
      return { text: `${prefix}The kernel has stopped or restarted. Run the cell again`, level: "warning" };
    }
    if (pending.some(({ isOverdue }) => isOverdue)) {
      return { text: `${prefix}The kernel is busy or has stopped. After a restart, run the cell again`, level: "warning" };
    }
    if (this.isReadOnly) return { text: "Read-only", level: "warning" };
    if (this.unsaved.length) return { text: "Saving", level: "busy" };
    if (pending.length || this.looking) return { text: "Loading", level: "busy" };
    if (this.hasLookFailed || (this.page && !this.page.shape)) return { text: "The image cannot be read", level: "warning" };
    return this.kernelStatus;
  }

  showStatus() {
    const { text, level } = this.getStatus();
    if (this.status.textContent !== text) this.status.textContent = text;
    this.status.className = `status ${level}`;
    const error = this.requestError || this.backgroundError || "";
    if (this.error.textContent !== error) this.error.textContent = error;
  }

  // Controls

  build() {
    const look = () => this.look();
    this.canvas = make("canvas");
    this.scratch = make("canvas");
    this.tools = {
      brush: button("Brush", "Paint (B)", () => this.use("brush")),
      eraser: button("Eraser", "Erase strokes (E)", () => this.use("eraser")),
      pan: button("Pan", "Move the image (H, or drag with Space or the right button)", () => this.use("pan")),
    };
    this.size = slider("Brush size ([ and ])", SIZES.length - 1, 4, () => this.refresh());
    this.sizeText = make("span", { className: "number" });
    this.undo = button("Undo", "Undo (Z)", () => this.send("undo"));
    this.redo = button("Redo", "Redo (Y)", () => this.send("redo"));
    this.zoomText = button("", "One screen pixel for each of the image's", () => this.zoomBy(1 / this.camera.zoom));
    this.zoomText.className = "number";
    this.pages = make("select", { ariaLabel: "Image", onchange: () => this.go(this.pages.selectedIndex) });
    this.planes = slider("Plane (up and down arrows)", 0, 0, () => this.go(this.page.page, +this.planes.value));
    this.planeText = make("span", { className: "number" });
    this.planeRow = row("Plane", this.planes, this.planeText);
    this.classList = make("div", { className: "classes" });
    this.classButtons = [];
    this.channels = make("select", { title: "Channel (C)", ariaLabel: "Channel", onchange: look });
    this.black = slider("Black point", 100, 0, look);
    this.white = slider("White point", 100, 100, look);
    this.stretch = make("input", { type: "checkbox", onchange: look });
    this.noticeText = make("span");
    const reuse = button("Copy them here", "Undo removes them again", () => this.send("reuse", { page: this.page.page }));
    this.notice = make("div", { className: "notice", hidden: true }, this.noticeText, reuse);
    this.layers = {};
    const layer = (name, text, key, checked, opacity) => {
      const shown = make("input", { type: "checkbox", checked, onchange: () => this.draw() });
      this.layers[name] = { shown, opacity: slider(`${text}: opacity`, 100, opacity, () => this.draw()) };
      return row(make("label", { title: `Show or hide (${key})` }, shown, text), this.layers[name].opacity);
    };
    this.status = make("span", { className: "status", role: "status" }, "Opening");
    this.error = make("span", { className: "error", role: "alert" });
    this.place = make("span", { className: "place" });
    const group = (...children) => make("div", { className: "group" }, ...children);
    const bar = make("div", { className: "bar" },
      group(...Object.values(this.tools)),
      row(this.size, this.sizeText),
      group(this.undo, this.redo),
      group(
        button("−", "Zoom out (-, or the wheel)", () => this.zoomBy(0.5)),
        this.zoomText,
        button("+", "Zoom in (+, or the wheel)", () => this.zoomBy(2)),
        button("Fit", "Show the whole image (F)", () => this.fit()),
      ),
      group(
        button("‹", "Previous image (left arrow)", () => this.turn(-1)),
        this.pages,
        button("›", "Next image (right arrow)", () => this.turn(1)),
      ),
      button("Suggest", "Go to the place most worth labelling (G)", () => this.send("suggest")),
    );
    const side = make("div", { className: "side" },
      make("h6", {}, "Classes"),
      this.classList,
      button("Add a class", "Add a class (A)", () => this.addClass()),
      make("h6", {}, "Layers"),
      layer("strokes", "Strokes", "S", true, 100),
      layer("prediction", "Prediction", "P", true, 35),
      layer("uncertainty", "Uncertainty", "U", false, 80),
      make("h6", {}, "Image"),
      this.planeRow,
      this.channels,
      row("Black", this.black),
      row("White", this.white),
      make("label", { title: "Take black and white from the values in view (K)" }, this.stretch, "Stretch the contrast"),
    );
    this.stage = make("div", { className: "stage" }, this.canvas, this.notice);
    this.root = make("div", { className: "pottics-painter", tabIndex: 0 },
      bar,
      make("div", { className: "middle" }, this.stage, side),
      make("div", { className: "foot" }, this.status, this.error, this.place),
    );
    this.planeRow.hidden = true;
    return this.root;
  }

  get allClasses() {
    return [...this.classes, ...this.newClasses];
  }

  // The buttons are updated in place: replacing one between a press and its release would lose the click.
  listClasses() {
    const classes = this.allClasses;
    for (const item of this.classButtons.splice(classes.length)) item.remove();
    classes.forEach(({ name, colour }, index) => {
      const item = (this.classButtons[index] ??= this.makeClassButton(index));
      item.title = `${name}. Double-click or press R to rename`;
      item.firstChild.style.background = colour;
      if (item.lastChild.textContent !== name) item.lastChild.textContent = name;
    });
    this.label = Math.max(Math.min(this.label, classes.length - 1), 0);
  }

  makeClassButton(index) {
    const swatch = make("span", { className: "swatch" }, index < 9 ? `${index + 1}` : "");
    const item = make("button", { type: "button" }, swatch, make("span", { className: "name" }));
    item.onclick = () => this.choose(index);
    item.ondblclick = () => this.rename(index);
    this.classList.append(item);
    return item;
  }

  // Shows a text field in place of the button `item`, or after the last one. Leaving it confirms the name.
  askName(value, item, onName) {
    const input = make("input", { type: "text", value, placeholder: "Name", ariaLabel: "Class name" });
    input.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") input.value = value;
      if (event.key === "Escape" || event.key === "Enter") this.root.focus({ preventScroll: true });
    };
    input.onblur = () => {
      input.onblur = null;
      input.remove();
      if (item) item.hidden = false;
      this.isAddingClass = false;
      if (input.value.trim() && input.value !== value) onName(input.value.trim());
      this.listClasses();
      this.refresh();
    };
    this.root.focus({ preventScroll: true }); // confirms a field that is still open
    this.classList.insertBefore(input, item);
    input.focus();
    input.select();
    if (item) item.hidden = true;
    this.isAddingClass = !item;
    this.refresh();
  }

  // The class is selected at once, so that a stroke before the kernel's reply has it too.
  addClass() {
    this.askName("", null, (name) => {
      const existingIndex = this.allClasses.findIndex((entry) => entry.name.toLowerCase() === name.toLowerCase());
      if (existingIndex >= 0) return this.choose(existingIndex);
      const [entry, previousLabel] = [{ name, colour: "grey" }, this.label];
      this.newClasses.push(entry);
      this.choose(this.allClasses.length - 1);
      this.send("add", { name }, ({ result, failed }) => {
        const index = this.allClasses.indexOf(entry);
        this.newClasses.splice(this.newClasses.indexOf(entry), 1);
        if (this.label === index) this.label = failed ? previousLabel : result;
        else if (this.label > index && failed) this.label -= 1;
      });
    });
  }

  rename(index) {
    if (index >= this.classes.length) return;
    this.askName(this.classes[index].name, this.classButtons[index], (name) => this.send("rename", { index, name }));
  }

  choose(index) {
    if (index >= this.allClasses.length) return;
    this.label = index;
    this.use("brush");
  }

  use(tool) {
    this.tool = tool;
    this.refresh();
  }

  refresh() {
    for (const [name, item] of Object.entries(this.tools)) item.ariaPressed = name === this.tool;
    this.classButtons.forEach((item, index) => (item.ariaPressed = index === this.label && !this.isAddingClass));
    this.sizeText.textContent = `${SIZES[this.size.value]} px`;
    this.zoomText.textContent = `${+(100 * this.camera.zoom).toPrecision(3)}%`;
    this.canvas.style.cursor = this.tool === "pan" || this.space ? "grab" : this.isReadOnly ? "not-allowed" : "crosshair";
    this.showStatus();
    this.draw();
  }

  // Input

  listen() {
    const { canvas, root } = this;
    canvas.onpointerdown = (event) => this.press(event);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = canvas.onpointercancel = () => this.release();
    canvas.onpointerleave = () => {
      this.pointer = null;
      this.draw();
    };
    canvas.oncontextmenu = (event) => {
      event.preventDefault();
      event.stopPropagation();
    };
    canvas.addEventListener("wheel", (event) => {
      if (!root.matches(":focus-within")) return; // the notebook scrolls past until the widget is clicked
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);
      this.zoomBy(2 ** clamp(-pixels / 300, -1, 1), this.pointOf(event));
    }, { passive: false });
    root.onkeydown = (event) => this.key(event);
    root.onkeyup = root.onblur = (event) => {
      if (event.key !== undefined && event.key !== " ") return;
      this.space = false;
      this.refresh();
    };
    this.resizing = new ResizeObserver(() => this.resize());
    this.resizing.observe(this.stage);
    // In order, though pictures take a moment to decode.
    this.receiver = (message, buffers) => {
      this.inbox = this.inbox.then(() => this.receive(message, buffers)).catch(console.error);
    };
    this.model.on("msg:custom", this.receiver);
    this.listeners = new AbortController();
    const { signal } = this.listeners;
    window.addEventListener("keydown", (event) => this.routeKey(event), { capture: true, signal });
    window.addEventListener("focus", (event) => (this.windowFocusTime = event.timeStamp), { signal });
    // Any later message shows that the kernel's end of the widget still exists.
    this.onConnectionChange = () => {
      this.isDisconnected = true;
      this.send("ping");
    };
    this.onKernelStatus = (_, status) => {
      if (!["restarting", "autorestarting", "terminating", "dead"].includes(status)) return;
      this.isDisconnected = true;
      this.showStatus();
    };
    this.model.on("comm_live_update", this.onConnectionChange);
    this.kernel = this.model.widget_manager?.kernel; // only JupyterLab and Notebook have it
    this.kernel?.statusChanged?.connect(this.onKernelStatus);
  }

  // JupyterLab gets the keys with a modifier that are not the widget's, such as Ctrl+S. It gets no plain key,
  // as several of those edit or delete the cell.
  routeKey(event) {
    if (!this.root.contains(event.target)) return;
    const isForHost = this.isHostShortcut(event) || (event.key === "Enter" && event.shiftKey);
    // The target needs it too: JupyterLab matches its shortcuts against each element before it checks the parent.
    for (const element of [event.target, this.root]) element.toggleAttribute("data-lm-suppress-shortcuts", !isForHost);
  }

  isHostShortcut({ key, altKey, ctrlKey, metaKey, target }) {
    if (key === "[" || key === "]") return metaKey || (ctrlKey && !altKey); // many layouts type them with Alt
    const ownKeys = target.type === "text" ? ["z", "y", "a", "c", "v", "x"] : ["z", "y"];
    return altKey || ((ctrlKey || metaKey) && !ownKeys.includes(key.toLowerCase()));
  }

  close() {
    this.listeners.abort();
    this.kernel?.statusChanged?.disconnect(this.onKernelStatus);
    this.model.off("comm_live_update", this.onConnectionChange);
    this.resizing.disconnect();
    this.model.off("msg:custom", this.receiver);
  }

  key(event) {
    const key = event.key.toLowerCase();
    const isOwn = event.target.type === "text" || (key.startsWith("arrow") && event.target.matches("input, select"));
    if (isOwn || this.isHostShortcut(event)) return;
    const toggle = (name) => () => this.layers[name].shown.click();
    const action = {
      b: () => this.use("brush"),
      e: () => this.use("eraser"),
      h: () => this.use("pan"),
      " ": () => (this.space = true),
      "[": () => this.size.stepDown(),
      "]": () => this.size.stepUp(),
      z: () => this.send(event.shiftKey ? "redo" : "undo"),
      y: () => this.send("redo"),
      a: () => this.addClass(),
      r: () => this.rename(this.label),
      "+": () => this.zoomBy(2),
      "=": () => this.zoomBy(2),
      "-": () => this.zoomBy(0.5),
      f: () => this.fit(),
      arrowleft: () => this.turn(-1),
      arrowright: () => this.turn(1),
      arrowup: () => this.go(this.page.page, this.plane + 1),
      arrowdown: () => this.go(this.page.page, this.plane - 1),
      c: () => this.nextChannel(),
      k: () => this.stretch.click(),
      s: toggle("strokes"),
      p: toggle("prediction"),
      u: toggle("uncertainty"),
      g: () => this.send("suggest"),
    }[key] ?? (/^[1-9]$/.test(key) && (() => this.choose(key - 1)));
    if (!action || !this.page) return;
    event.preventDefault();
    event.stopPropagation();
    action();
    this.refresh();
  }

  pointOf(event) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const { x, y, zoom } = this.camera;
    return [x + (event.clientX - left - width / 2) / zoom, y + (event.clientY - top - height / 2) / zoom];
  }

  press(event) {
    event.preventDefault();
    const hadFocus = this.root.matches(":focus-within") && !(event.timeStamp - this.windowFocusTime < WINDOW_FOCUS_MS);
    this.focusClick = hadFocus ? null : event; // it paints only if it becomes a drag
    this.root.focus({ preventScroll: true });
    if (!this.page?.shape || !event.isPrimary) return;
    this.canvas.setPointerCapture(event.pointerId);
    if (event.button !== 0 || this.space || this.tool === "pan" || this.isReadOnly) {
      this.held = this.pointOf(event);
      return;
    }
    this.stroke = {
      key: `${Math.random()}`,
      page: this.page.page,
      plane: this.plane,
      size: SIZES[this.size.value],
      label: this.tool === "eraser" ? ERASE : this.newClasses[this.label - this.classes.length]?.name ?? this.label,
      points: [this.pointOf(event).map(Math.floor)],
    };
    this.layers.strokes.shown.checked = true;
    this.draw();
  }

  move(event) {
    const [x, y] = (this.pointer = this.pointOf(event));
    this.place.textContent = `x ${Math.floor(x)}, y ${Math.floor(y)}`;
    if (this.held) {
      this.camera.x += this.held[0] - x;
      this.camera.y += this.held[1] - y;
      this.moved();
    }
    const { clientX, clientY } = this.focusClick ?? event;
    if (Math.hypot(event.clientX - clientX, event.clientY - clientY) > CLICK_DISTANCE) this.focusClick = null;
    for (const step of this.stroke ? [...(event.getCoalescedEvents?.() ?? []), event] : []) {
      const point = this.pointOf(step).map(Math.floor);
      if (`${point}` !== `${this.stroke.points.at(-1)}`) this.stroke.points.push(point);
    }
    this.draw();
  }

  release() {
    const { stroke } = this;
    this.stroke = this.held = null;
    this.draw();
    if (!stroke || this.focusClick) return;
    this.unsaved.push(stroke);
    this.send("stroke", stroke, () => (this.unsaved = this.unsaved.filter((other) => other !== stroke)));
  }

  // What is shown

  turn(by) {
    this.go((this.page.page + by + this.pages.length) % this.pages.length);
  }

  // Fits `box` in the view, or with `reveal`, moves the view only as far as needed to show it.
  go(page, plane = 0, box = null, reveal = false) {
    if (page !== this.page?.page) {
      this.target = { page, plane, box, reveal };
      this.send("open", { page });
      return;
    }
    if (!this.page.shape) return;
    plane = clamp(plane, 0, this.page.planes - 1);
    if (plane !== this.plane) this.pictures = { image: this.pictures.image };
    this.planes.value = this.plane = plane;
    this.planeText.textContent = `${plane + 1}/${this.page.planes}`;
    if (reveal) this.reveal(box);
    else if (box) this.fit(box);
    else this.moved();
  }

  get visibleBox() {
    const { x, y, zoom } = this.camera;
    const [halfWidth, halfHeight] = [this.stage.clientWidth / zoom / 2, this.stage.clientHeight / zoom / 2];
    return [x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight];
  }

  reveal(box) {
    const [left, top, right, bottom] = this.visibleBox;
    this.layers.strokes.shown.checked = true;
    if (box[0] < left || box[1] < top || box[2] > right || box[3] > bottom) {
      const zoom = this.allowed(Math.min(this.camera.zoom, this.zoomOf(box)));
      this.camera = { x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2, zoom };
    }
    this.moved();
  }

  zoomOf([left, top, right, bottom]) {
    return 0.98 * Math.min(this.stage.clientWidth / (right - left), this.stage.clientHeight / (bottom - top));
  }

  get whole() {
    return [0, 0, this.page.shape[1], this.page.shape[0]];
  }

  fit(box) {
    if (!this.page?.shape) return;
    box ??= this.whole;
    this.unfitted = this.stage.clientWidth ? null : box; // a hidden widget has no size yet
    this.camera = { x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2, zoom: this.allowed(this.zoomOf(box)) };
    this.moved();
  }

  allowed(zoom) {
    return clamp(zoom, Math.max(this.page.leastZoom, Math.min(this.zoomOf(this.whole) / 2, 1), 1e-6), MOST_ZOOM);
  }

  zoomBy(factor, [x, y] = [this.camera.x, this.camera.y]) {
    if (!this.page?.shape) return;
    const zoom = this.allowed(this.camera.zoom * factor);
    const shrink = this.camera.zoom / zoom;
    this.camera = { x: x + (this.camera.x - x) * shrink, y: y + (this.camera.y - y) * shrink, zoom };
    this.moved();
  }

  resize() {
    if (!this.stage.clientWidth) return;
    for (const canvas of [this.canvas, this.scratch]) {
      canvas.width = Math.round(this.stage.clientWidth * devicePixelRatio);
      canvas.height = Math.round(this.stage.clientHeight * devicePixelRatio);
    }
    if (this.unfitted) this.fit(this.unfitted);
    else if (this.page?.shape) this.moved();
  }

  moved() {
    this.camera.x = clamp(this.camera.x, 0, this.page.shape[1]);
    this.camera.y = clamp(this.camera.y, 0, this.page.shape[0]);
    this.refresh();
    this.look();
  }

  nextChannel() {
    this.channels.selectedIndex = (this.channels.selectedIndex + 1) % this.channels.length;
    this.look();
  }

  // Asks for the pictures of the view, once it has come to rest.
  look() {
    clearTimeout(this.looking);
    this.looking = setTimeout(() => {
      this.looking = null;
      if (!this.page?.shape || !this.stage.clientWidth) return this.showStatus();
      const fields = {
        page: this.page.page,
        plane: this.plane,
        box: this.visibleBox,
        zoom: this.camera.zoom * devicePixelRatio,
        channel: this.channels.selectedIndex > 0 ? this.channels.selectedIndex - 1 : null,
        contrast: [this.black.value / 100, Math.max(this.white.value, +this.black.value + 1) / 100],
        stretch: this.stretch.checked,
      };
      this.send("look", fields, ({ failed }) => {
        this.hasLookFailed = failed;
        if (failed) this.pictures = {};
      });
    }, 80);
    this.showStatus();
  }

  // The kernel's messages

  async receive(message, buffers) {
    this.isDisconnected = false;
    if (message.type === "error") {
      this.backgroundError = message.error;
    } else if (message.type === "pages") {
      this.pages.replaceChildren(...message.names.map((name) => make("option", {}, name)));
    } else if (message.type === "page") {
      this.opened(message);
    } else if (message.type === "state") {
      this.update(message);
    } else if (message.type === "go") {
      this.go(message.page, message.plane, message.box, message.reveal);
    } else if (message.type === "status") {
      this.kernelStatus = message;
    } else if (message.type === "layer") {
      const bitmap = buffers?.length ? await createImageBitmap(new Blob([buffers[0]])) : null;
      this.unsaved.splice(0, this.unsaved.findIndex(({ key }) => key === message.saved) + 1);
      if (message.page === this.page?.page && message.plane === this.plane) {
        this.pictures[message.layer]?.bitmap.close();
        this.pictures[message.layer] = bitmap && { bitmap, box: message.box };
        if (message.layer === "strokes") this.showRelatedMask(message.related);
      }
    }
    this.refresh();
  }

  showRelatedMask(mask) {
    this.notice.hidden = !mask;
    this.noticeText.textContent = `The strokes in ${mask} were painted on an image of this name that was replaced or is missing.`;
  }

  opened(page) {
    const { plane, box, reveal } = this.target?.page === page.page ? this.target : {};
    Object.assign(this, { page, pictures: {}, target: null });
    this.pages.selectedIndex = page.page;
    this.planeRow.hidden = !(page.planes > 1);
    this.showRelatedMask(null);
    if (!page.shape) return; // it could not be read
    this.planes.max = page.planes - 1;
    const channelIndex = this.channels.selectedIndex;
    this.channels.replaceChildren(...["All channels", ...page.channels].map((name) => make("option", {}, name)));
    this.channels.selectedIndex = channelIndex > 0 && channelIndex <= page.channels.length ? channelIndex : 0;
    this.channels.hidden = page.channels.length < 2;
    if (reveal) this.fit();
    this.go(page.page, plane, box ?? this.whole, reveal);
  }

  update(state) {
    const request = this.requests.get(state.request);
    if (request) {
      // The kernel replies in order, so an earlier request without a reply was lost.
      for (const [id, earlier] of this.requests) {
        this.requests.delete(id);
        earlier.onReply?.(earlier === request ? state : { failed: true });
        if (earlier === request) break;
      }
    }
    if (state.error || request?.type !== "look" || this.hasLookError) this.requestError = state.error;
    this.hasLookError = request?.type === "look" && !!state.error;
    this.classes = state.classes;
    this.isReadOnly = state.readOnly;
    this.listClasses();
    // A button that is disabled while it has the focus would take our keys with it.
    this.undo.ariaDisabled = !state.undo;
    this.redo.ariaDisabled = !state.redo;
  }

  // Drawing

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.canvas.width && this.canvas.height) this.compose();
    });
  }

  // A cleared context that takes the image's coordinates.
  context(canvas) {
    const context = canvas.getContext("2d");
    const { x, y } = this.camera;
    const zoom = this.camera.zoom * devicePixelRatio;
    context.reset();
    context.setTransform(zoom, 0, 0, zoom, canvas.width / 2 - x * zoom, canvas.height / 2 - y * zoom);
    context.imageSmoothingEnabled = zoom < 2;
    return context;
  }

  opacity(name) {
    const { shown, opacity } = this.layers[name];
    return (shown.checked * opacity.value) / 100;
  }

  put(context, name, alpha) {
    if (!this.pictures[name]) return;
    const { bitmap, box: [left, top, right, bottom] } = this.pictures[name];
    context.globalAlpha = alpha;
    context.drawImage(bitmap, left, top, right - left, bottom - top);
  }

  compose() {
    const context = this.context(this.canvas);
    if (!this.page?.shape) return;
    context.save();
    context.rect(...this.whole);
    context.clip();
    this.put(context, "image", 1);
    for (const name of ["prediction", "uncertainty"]) this.put(context, name, this.opacity(name));
    if (this.pictures.outlines) this.put(context, "strokes", this.opacity("strokes")); // a shadow would darken it
    this.composeStrokes();
    context.resetTransform();
    context.globalAlpha = this.opacity("strokes");
    context.filter = "drop-shadow(0 0 1px black)"; // so that a stroke stands out from its own class
    context.drawImage(this.scratch, 0, 0);
    context.restore();
    if (!this.pointer || this.tool === "pan" || this.space || this.held) return;
    context.beginPath();
    context.arc(...this.pointer.map((at) => Math.floor(at) + 0.5), SIZES[this.size.value] / 2, 0, 2 * Math.PI);
    for (const [colour, width] of [["black", 3], ["white", 1.2]]) {
      Object.assign(context, { strokeStyle: colour, lineWidth: width / this.camera.zoom }).stroke();
    }
  }

  composeStrokes() {
    const context = this.context(this.scratch);
    this.put(context, "outlines", 1);
    if (!this.pictures.outlines) this.put(context, "strokes", 1);
    context.lineCap = context.lineJoin = "round";
    for (const { page, plane, size, label, points } of [...this.unsaved, !this.focusClick && this.stroke].filter(Boolean)) {
      if (page !== this.page.page || plane !== this.plane) continue;
      context.globalCompositeOperation = label === ERASE ? "destination-out" : "source-over";
      context.strokeStyle = (this.allClasses.find(({ name }) => name === label) ?? this.classes[label])?.colour ?? "black";
      context.lineWidth = Math.max(size, 1 / this.camera.zoom);
      context.beginPath();
      context.moveTo(points[0][0] + 0.49, points[0][1] + 0.5); // a line of no length would not be drawn
      for (const [x, y] of points) context.lineTo(x + 0.5, y + 0.5);
      context.stroke();
    }
  }
}

export default {
  render({ model, el }) {
    const painter = new Painter(model, el);
    return () => painter.close();
  },
};

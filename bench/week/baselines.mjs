// What labs do without hotdesk. A slot is a card, or a fixed part of one. It has one holder at a time, in order of arrival.
// A model gives way once it is idle and someone waits, and a notebook only when it is closed.
class Slots {
  queue = [];

  constructor(lab, slots) {
    Object.assign(this, { lab, slots });
  }

  request(request) {
    const slot = this.slots.find(({ model }) => model?.name === request.model);
    const waiting = this.queue.find(({ name }) => name === request.model);
    if (slot) this.serve(slot, request);
    else if (waiting) waiting.requests.push(request);
    else this.wait({ kind: "model", name: request.model, requests: [request] });
  }

  notebook(notebook) {
    this.wait({ kind: "notebook", notebook });
  }

  job(job) {
    this.wait({ kind: "job", job });
  }

  giveUp(notebook) {
    this.queue = this.queue.filter((waiter) => waiter.notebook !== notebook);
  }

  wait(waiter) {
    this.queue.push(waiter);
    this.assign();
  }

  assign() {
    const isOpen = ({ isTaken, model }) => !isTaken && !model?.inFlight;
    for (const slot of this.slots.filter(isOpen).sort((a, b) => Boolean(a.model) - Boolean(b.model))) {
      const at = this.queue.findIndex(({ kind }) => slot.kinds.includes(kind));
      if (at >= 0) this.start(slot, this.queue.splice(at, 1)[0]);
    }
  }

  start(slot, waiter) {
    const { lab } = this;
    const free = () => {
      slot.isTaken = false;
      this.assign();
    };
    Object.assign(slot, { isTaken: true, model: waiter.kind === "model" ? waiter : undefined });
    if (waiter.job) lab.startJob(waiter.job, slot.card, free);
    else if (waiter.notebook) lab.openNotebook(waiter.notebook, slot.card, free);
    else
      lab.load(waiter.name, () => {
        slot.isTaken = false;
        for (const request of waiter.requests.splice(0)) this.serve(slot, request);
      });
  }

  serve(slot, request) {
    if (slot.isTaken) slot.model.requests.push(request);
    else this.lab.serve(request, slot.card, slot.model, () => this.assign());
  }
}

export const inOrderOfArrival = (lab) =>
  new Slots(
    lab,
    lab.cards.map((_, card) => ({ card, kinds: ["model", "notebook", "job"] })),
  );

const SPLITS = {
  1: [
    [0, "model"],
    [0, "notebook", "job"],
  ],
  4: [
    [0, "model"],
    [1, "notebook"],
    [2, "job"],
    [3, "job"],
  ],
};

export const fixedSplit = (lab) =>
  new Slots(
    lab,
    SPLITS[lab.cards.length].map(([card, ...kinds]) => ({ card, kinds })),
  );

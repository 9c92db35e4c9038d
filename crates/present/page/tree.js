// Sums over the call tree, for whichever samples are selected. They follow the rules of `report -t hot`, `tree` and
// `callers`, so that the page and the command give the same numbers. Nothing recurses: stacks can be very deep.

/** Samples, their weight, and in a comparison the weight on the other side. */
export class Amount {
  samples = 0;
  weight = 0;
  other = 0;

  /** @param {Amounts} amounts @param {number} node */
  add(amounts, node) {
    this.samples += amounts.samples[node];
    this.weight += amounts.weights[node];
    this.other += amounts.others[node];
  }
}

/** An amount for each node. */
export class Amounts {
  /** @param {number} count */
  constructor(count) {
    this.samples = new Float64Array(count);
    this.weights = new Float64Array(count);
    this.others = new Float64Array(count);
  }
}

/**
 * A box of a flame graph. The root has the name -1.
 * @typedef {{name: number, inlined: boolean, total: Amount, parent: ?Frame, children: () => Frame[]}} Frame
 * @typedef {{name: number, self: Amount, total: Amount}} FunctionRow
 */

/** @param {number} label @param {Amount} total @param {?Frame} parent @param {(frame: Frame) => Frame[]} find */
function frame(label, total, parent, find) {
  /** @type {Frame[] | undefined} */
  let found;
  /** @type {Frame} */
  const made = {
    name: label >> 1,
    inlined: label % 2 === 1,
    total,
    parent,
    children: () => (found ??= find(made).sort((a, b) => b.total.weight - a.total.weight)),
  };
  return made;
}

export class Tree {
  /** @param {import("page/data.js").Paths} paths */
  constructor({ names, steps, labels }) {
    this.names = names;
    this.size = steps.length;
    this.labels = Int32Array.from(labels);
    // One more node, after all others, is the parent of the roots.
    this.parents = Int32Array.from(steps).map((step, node) => (step ? node - step : this.size));
    this.firstChildren = new Int32Array(this.size + 1).fill(-1);
    this.nextSiblings = new Int32Array(this.size);
    /** The nearest node, from each outwards, that was not inlined. */
    this.holders = new Int32Array(this.size);
    /** Whether no caller of a node is the same function, so that its total counts for that. */
    this.isOutermost = new Uint8Array(this.size);
    this.parents.forEach((parent, node) => {
      [this.nextSiblings[node], this.firstChildren[parent]] = [this.firstChildren[parent], node];
      this.holders[node] = this.labels[node] % 2 && parent < node ? this.holders[parent] : node;
    });
    const [open, pending] = [new Int32Array(2 * names.length), this.childrenOf(this.size)];
    for (let node = pending.pop(); node !== undefined; node = pending.pop()) {
      if (node < 0) {
        open[this.labels[~node]]--;
        continue;
      }
      this.isOutermost[node] = Number(open[this.labels[node]]++ === 0);
      pending.push(~node);
      for (let child = this.firstChildren[node]; child >= 0; child = this.nextSiblings[child]) pending.push(child);
    }
    this.own = this.totals = new Amounts(this.size + 1);
    this.whole = new Amount();
  }

  /** @param {number} node */
  childrenOf(node) {
    const children = [];
    for (let child = this.firstChildren[node]; child >= 0; child = this.nextSiblings[child]) children.push(child);
    return children;
  }

  /** @param {(own: Amounts) => void} fill Adds the selected samples to the nodes that they end in. */
  select(fill) {
    [this.own, this.totals, this.whole] = [new Amounts(this.size + 1), new Amounts(this.size + 1), new Amount()];
    fill(this.own);
    for (const key of /** @type {const} */ (["samples", "weights", "others"])) {
      const totals = this.totals[key];
      totals.set(this.own[key]);
      for (let node = this.size - 1; node >= 0; node--) totals[this.parents[node]] += totals[node];
    }
    this.whole.add(this.totals, this.size);
  }

  /** The graph from the roots down. */
  downwards() {
    /** @type {(node: number, parent: ?Frame) => Frame} */
    const make = (node, parent) => {
      const total = new Amount();
      total.add(this.totals, node);
      const children = () => this.childrenOf(node).filter((child) => this.totals.samples[child] > 0);
      return frame(this.labels[node] ?? -2, total, parent, (made) => children().map((child) => make(child, made)));
    };
    return make(this.size, null);
  }

  /** The graph from sampled functions out to their callers. A frame holds pairs of a sampled node and how far its path has been followed. */
  upwards() {
    /** @type {(pairs: number[], parent: Frame) => Frame[]} */
    const group = (pairs, parent) => {
      /** @type {Map<number, {total: Amount, next: number[]}>} */
      const groups = new Map();
      for (let index = 0; index < pairs.length; index += 2) {
        const [sampled, at] = [pairs[index], pairs[index + 1]];
        let found = groups.get(this.labels[at]);
        if (!found) groups.set(this.labels[at], (found = { total: new Amount(), next: [] }));
        found.total.add(this.own, sampled);
        if (this.parents[at] < this.size) found.next.push(sampled, this.parents[at]);
      }
      return [...groups].map(([label, { total, next }]) => frame(label, total, parent, (made) => group(next, made)));
    };
    /** @type {number[]} */
    const pairs = [];
    this.holders.forEach((holder, node) => (this.own.samples[node] || this.own.others[node]) && pairs.push(node, holder));
    return frame(-2, this.whole, null, (made) => group(pairs, made));
  }

  /** Every function with a sample in or under it, hottest first. */
  functions() {
    /** @type {FunctionRow[]} */
    const rows = [];
    const row = (/** @type {number} */ node) => {
      const name = this.labels[node] >> 1;
      return (rows[name] ??= { name, self: new Amount(), total: new Amount() });
    };
    for (let node = 0; node < this.size; node++) {
      if (this.own.samples[node]) row(this.holders[node]).self.add(this.own, node);
      if (this.totals.samples[node] && this.isOutermost[node] && this.holders[node] === node) row(node).total.add(this.totals, node);
    }
    const isFunction = (/** @type {FunctionRow} */ { name }) => this.names[name].module !== "";
    return rows.filter(isFunction).sort((a, b) => b.self.weight - a.self.weight || b.total.weight - a.total.weight);
  }

  /** The samples that have a matching name anywhere on their stack. @param {boolean[]} matches For each name. */
  matching(matches) {
    const [sum, isWithin] = [new Amount(), new Uint8Array(this.size + 1)];
    this.parents.forEach((parent, node) => {
      isWithin[node] = isWithin[parent] || Number(matches[this.labels[node] >> 1]);
      if (isWithin[node] && !isWithin[parent]) sum.add(this.totals, node);
    });
    return sum;
  }
}

/** The simulator's only source of chance: the same seed gives the same run. */
export class Chance {
  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1);
  }

  /** A counter through an integer hash: from 0 up to 1. */
  next() {
    this.state = (this.state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  odds(probability) {
    return this.next() < probability;
  }

  upTo(most) {
    return Math.floor(this.next() * (most + 1));
  }

  oneOf(...choices) {
    return this.among(choices);
  }

  among(choices) {
    return choices[this.upTo(choices.length - 1)];
  }

  /** Mostly short, and now and then near `mostMs`. Races are found at both ends. */
  delay(mostMs) {
    return Math.floor(mostMs ** this.next()) - 1;
  }
}

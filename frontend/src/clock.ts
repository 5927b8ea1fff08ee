/** The server's clock. The browser's own may be minutes out, and every time shown is the server's. */

let leadMs = 0;

export function setServerTime(seconds: number) {
  leadMs = seconds * 1000 - performance.now();
}

/** In milliseconds since 1970. */
export function serverNow(): number {
  return leadMs ? performance.now() + leadMs : Date.now();
}

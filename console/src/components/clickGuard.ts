/**
 * Decides when a button may accept a click.
 *
 * A click is aimed at what the user saw a moment ago. A button is therefore "unsettled", and
 * ignores clicks, for a short time after it has appeared, moved, changed its text, been uncovered
 * or been clicked. `aria-disabled` shows that state. Scrolling does not count as a move, because
 * the user causes it.
 */

const SETTLE_MS = 600;
const MOVE_PIXELS = 4;

interface Point {
  x: number;
  y: number;
}

interface Appearance {
  text: string | null;
  reachable: boolean;
  onScreen: Point;
  /** Where the button would be if nothing were scrolled. */
  inLayout: Point;
  /**
   * The total distance that the button's ancestors can scroll. When it changes, the browser may
   * scroll them without the user's doing.
   */
  scrollRange: number;
}

const activeGuards = new Set<ClickGuard>();

export class ClickGuard {
  private appearance: Appearance;
  private timer?: number;
  private usedAt = -Infinity;

  constructor(private readonly button: HTMLButtonElement) {
    this.appearance = appearanceOf(button);
    this.unsettle();
    activeGuards.add(this);
  }

  close() {
    activeGuards.delete(this);
    clearTimeout(this.timer);
  }

  /**
   * Returns whether to accept a click. A refused click restarts the wait, so a burst of clicks
   * never gets through.
   */
  acceptClick(): boolean {
    this.check();
    const settled = this.timer === undefined;
    if (settled) this.usedAt = performance.now();
    this.unsettle();
    return settled;
  }

  /** Enter in a form's field is not aimed at the button, so only a repeat is refused. */
  acceptEnterInField(): boolean {
    const isRepeat = performance.now() - this.usedAt < SETTLE_MS;
    this.usedAt = performance.now();
    this.unsettle();
    return !isRepeat;
  }

  check() {
    const [before, now] = [this.appearance, appearanceOf(this.button)];
    const byScrolling =
      !hasMoved(before.inLayout, now.inLayout) && before.scrollRange === now.scrollRange;
    const moved = hasMoved(before.onScreen, now.onScreen) && !byScrolling;
    this.appearance = now;
    if (moved || before.text !== now.text || before.reachable !== now.reachable) this.unsettle();
  }

  unsettle() {
    clearTimeout(this.timer);
    this.button.ariaDisabled = "true";
    this.timer = setTimeout(() => {
      this.timer = undefined;
      this.button.ariaDisabled = null;
    }, SETTLE_MS);
  }
}

function appearanceOf(button: HTMLButtonElement): Appearance {
  const { x, y } = button.getBoundingClientRect();
  const inLayout = { x, y };
  let scrollRange = 0;
  for (let outer = button.parentElement; outer; outer = outer.parentElement) {
    inLayout.x += outer.scrollLeft;
    inLayout.y += outer.scrollTop;
    scrollRange += outer.scrollHeight - outer.clientHeight;
  }
  const covered = [...document.querySelectorAll("dialog[open]")].at(-1)?.contains(button) === false;
  const reachable = !covered && button.checkVisibility({ visibilityProperty: true });
  return { text: button.textContent, reachable, onScreen: { x, y }, inLayout, scrollRange };
}

const hasMoved = (a: Point, b: Point) => Math.hypot(a.x - b.x, a.y - b.y) > MOVE_PIXELS;
const checkAll = () => activeGuards.forEach((guard) => guard.check());

new MutationObserver(checkAll).observe(document.body, {
  subtree: true,
  childList: true,
  characterData: true,
  attributeFilter: ["class", "data-pane", "hidden", "open", "style"],
});
for (const name of ["input", "resize", "scroll"]) addEventListener(name, checkAll, true);
document.addEventListener("visibilitychange", () =>
  activeGuards.forEach((guard) => guard.unsettle()),
);

// The token. It comes in the address's fragment, which a browser never sends, and lasts for the tab.
// A tab without one asks the open tabs, over a channel that only pages of this scheme, host and port can join.

const tabs = new BroadcastChannel("loopwright-token");
let works = false;

tabs.addEventListener("message", ({ data }) => {
  if (works && data.isWanted) tabs.postMessage({ token: token() });
  else if (!works && data.token) sessionStorage.token = data.token;
});

export const token = () => sessionStorage.token;

export function takeToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.get("token")) return;
  sessionStorage.token = place.get("token");
  place.delete("token");
  history.replaceState(null, "", location.pathname + (place.size ? `#${place}` : ""));
}

/** Note whether the server took the token `tried`. If not, give the other tabs a moment to offer theirs. */
export async function judgeToken(tried, isGood) {
  if (tried !== token()) return;
  works = isGood;
  if (isGood) return;
  tabs.postMessage({ isWanted: true });
  await new Promise((resolve) => {
    tabs.addEventListener("message", resolve, { once: true });
    setTimeout(resolve, 500);
  });
}

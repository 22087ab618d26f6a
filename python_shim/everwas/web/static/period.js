// The link to Activity leads back to what this tab last showed there.
if (location.pathname === "/activity") {
  const chosen = [...new URLSearchParams(location.search)].filter(([name]) =>
    ["period", "device", "category"].includes(name),
  );
  sessionStorage.setItem("activity", new URLSearchParams(chosen));
}
document.querySelector('nav a[href="/activity"]').search = sessionStorage.getItem("activity") ?? "";

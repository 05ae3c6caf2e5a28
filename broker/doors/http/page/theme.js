// The system's theme, unless the person chose the other one.

const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.theme ?? "";
}

export function switchTheme() {
  const next = (localStorage.theme ?? systemTheme()) === "dark" ? "light" : "dark";
  if (next === systemTheme()) delete localStorage.theme;
  else localStorage.theme = next;
  applyTheme();
}

// To the search, a leading dash means "without this word". Our readers paste flags, so the dashes are dropped.
document.addEventListener("input", ({ target }) => {
  if (target.matches(".md-search__input")) target.value = target.value.replace(/(^|\s)-+/g, "$1");
}, true);

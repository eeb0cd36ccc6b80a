// What is shown lives in the address, after "#".

// place reads the address. Whatever makes no sense there gets its default.
function place() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const oneOf = (choices, text) => choices.find((choice) => choice === text?.toLowerCase()) ?? choices[0];
  return {
    list: oneOf(Object.keys(lists), given.list),
    sort: oneOf([...byId("sort").options].map((option) => option.value), given.sort),
    q: (given.q ?? "").slice(0, byId("search").maxLength),
    offset: /^\d{1,9}$/.test(given.offset) ? Number(given.offset) : 0,
    explain: (given.explain ?? "").slice(0, 1000),
  };
}

function address(changes) {
  const { sort, ...rest } = { ...place(), ...changes };
  return "#" + new URLSearchParams(Object.entries({ ...rest, sort: sort !== "name" && sort }).filter(([, value]) => value));
}

function link(text, changes) {
  const a = element("a", "", text);
  a.href = address({ explain: "", ...changes });
  return a;
}

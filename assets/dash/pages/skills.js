// The agents' skills.

import { call, get, path } from "../api.js";
import { brief } from "../format.js";
import { useData } from "../ui/data.js";
import { ownerPage } from "../ui/owner.js";
import { Card, Page, Table, badge, code, matches, note, prose, search, strong, toggle } from "../ui/parts.js";
import { html, useState } from "../ui/view.js";

const enable = (name) => (enabled) => call("PUT", path`/dash/api/skills/${name}`, { enabled });

const COLUMNS = [
  ["Skill", (skill) => strong(skill.name), "wide"],
  ["Description", (skill) => [brief(skill.description, 300), note(skill.problem && prose(skill.problem), "bad")], "wide"],
  ["From", (skill) => skill.source],
  ["Enabled", (skill) => (skill.problem ? badge("Does not load", "bad") : toggle(`Enable ${skill.name}`, skill.enabled, enable(skill.name))), "number"],
];

export const Skills = ownerPage("Skills", () => {
  const { data: skills, error } = useData(() => get("/dash/api/skills"), [], 5000);
  const [filter, setFilter] = useState("");
  const whenEmpty = filter ? "None matches." : ["None yet. ", code("crabtalk hub search"), " finds some."];
  return html`
    <${Page} title="Skills" error=${error}>
      ${skills && html`
        <${Card} title="All skills" actions=${[note("In a chat, /name runs one."), search("Find a skill", filter, setFilter)]}>
          <${Table} columns=${COLUMNS} rows=${skills.filter((it) => matches(filter, it.name, it.description))}
            id=${(skill) => `${skill.source} ${skill.name}`} whenEmpty=${whenEmpty} />
        <//>`}
    <//>`;
});

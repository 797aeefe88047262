// Each test breaks something, and finds the cause with holdfast's commands alone, as docs/runbooks/tickets.md does.
import { dropTickets } from "./tickets/drops.js";
import { nextPersonTickets } from "./tickets/next-person.js";
import { pathTickets } from "./tickets/paths.js";
import { serviceTickets } from "./tickets/services.js";
import { useStage } from "./tickets/stage.js";

describe("a night's tickets", () => {
  useStage();

  describe("traffic was dropped", dropTickets);
  describe("A cannot reach B", pathTickets);
  describe("a service does not work", serviceTickets);
  describe("for the next person", nextPersonTickets);
});

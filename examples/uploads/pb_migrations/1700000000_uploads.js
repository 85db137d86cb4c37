migrate((app) => {
  const users = app.findCollectionByNameOrId("users");
  const mine = "owner = @request.auth.id";
  const byWorker = ["words", "summary", "error"];
  app.save(new Collection({
    name: "uploads",
    type: "base",
    listRule: mine,
    viewRule: mine,
    createRule: [mine, ...byWorker.map((name) => `@request.body.${name}:isset = false`)].join(" && "),
    fields: [
      { name: "owner", type: "relation", collectionId: users.id, maxSelect: 1, required: true },
      { name: "name", type: "text" },
      { name: "file", type: "file", maxSelect: 1, maxSize: 1000000, required: true, protected: true },
      { name: "words", type: "number" },
      { name: "summary", type: "text" },
      { name: "error", type: "text" },
      { name: "created", type: "autodate", onCreate: true },
      { name: "updated", type: "autodate", onCreate: true, onUpdate: true },
    ],
  }));
});

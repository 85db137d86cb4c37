migrate((app) => {
  const users = app.findCollectionByNameOrId("users");
  const mine = "owner = @request.auth.id";
  app.save(new Collection({
    name: "uploads",
    type: "base",
    listRule: mine,
    viewRule: mine,
    createRule: `${mine} && @request.body.summary:isset = false`,
    fields: [
      { name: "owner", type: "relation", collectionId: users.id, maxSelect: 1, required: true },
      { name: "name", type: "text" },
      { name: "file", type: "file", maxSelect: 1, required: true, protected: true },
      { name: "summary", type: "json" },
      { name: "created", type: "autodate", onCreate: true },
    ],
  }));
});

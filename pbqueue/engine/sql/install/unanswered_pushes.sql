-- A push that was stored while there were no triggers would fail the index that now refuses such.
SELECT json_object('sql', 'DELETE FROM queue_pushes WHERE me = '''';') AS value FROM queue_pushes WHERE me = '' LIMIT 1

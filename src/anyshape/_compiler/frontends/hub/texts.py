"""Texts for measuring a tolerance when the user gives none, and for comparing a pipeline with its reference."""

QUESTIONS = (
    "why does bread rise",
    "How long should I wait before repotting a lemon tree?",
    "cheapest way to get from the airport to the old town after midnight",
    "What is the difference between a mutex and a semaphore?",
    "Is it safe to take ibuprofen with a cold?",
    "was the film any good",
    "central bank interest rate decision",
    "Who won the match on Saturday?",
)

PASSAGES = (
    (
        "Yeast feeds on the sugars in dough and gives off carbon dioxide. The gas is trapped by a web of gluten, which"
        " stretches as the bubbles grow. In the oven the gas expands once more, the yeast dies, and the starch sets, "
        "so the loaf keeps its shape when it cools. A cold kitchen slows all of this down, but many bakers prefer the "
        "taste."
    ),
    "Young citrus trees need a larger pot every second spring. Wait until roots show at the drainage holes.",
    (
        "The last train leaves at 23:40. After that, night bus N7 runs every 30 minutes from Terminal 2 and costs "
        "3.20, while a taxi is about 45. Tickets can't be bought from the driver, so use the machines by the exit."
    ),
    (
        "A mutex has an owner: only the thread that locked it may unlock it. A semaphore is just a counter, which any "
        "thread can raise or lower. Use `with lock:` to guard shared data, and a semaphore to limit how many workers "
        "run at once. Both can deadlock if two threads take them in a different order, and neither promises fairness. "
        "When a program hangs only under load, dump the stacks of all its threads and look for two that wait on each "
        "other."
    ),
    "Most adults can take it for a few days, with food. Ask a pharmacist first if you have asthma or kidney trouble.",
    "Two dull hours, a plot full of holes, and an ending that made me want my money back. What a waste of a fine cast!",
    (
        "Policymakers left the rate at 4.25% on Thursday, saying that wages were still rising faster than they would "
        "like. Shares in house builders fell, and the currency gained half a cent against the dollar. Economists now "
        "expect the first cut in autumn, though two of the nine members voted to move at once."
    ),
    "What a wonderful afternoon: the home side came from behind to win 3-2, and the crowd sang all the way home.",
)
"""Each answers the question at its place."""

ODD_TEXTS = (
    "",
    "  Spaces,\ttabs and\r\nLINE ENDS around a text \n",
    "Grüße aus Köln, İstanbul, ΟΔΟΣ, Москва, 東京、서울, القاهرة, दिल्ली 🙂 ﬁne cafe\u0301",
    "[SEP] </s> <|endoftext|> [MASK] <mask> don't x_1=2.5e-3",
)
"""What a tokenizer's code in Python might treat in a way of its own."""

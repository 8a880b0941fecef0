"""The topics, and the words that posts and ads use for them."""

from itertools import permutations

_WORDS_BY_TOPIC = {
    "cycling": "gravel tyres saddles helmets pedals climbs jerseys derailleurs panniers tandems",
    "coffee": "espresso beans grinders roasts lattes filters kettles mugs decaf crema",
    "football": "goals boots derbies penalties strikers tickets scarves transfers keepers jerseys",
    "gaming": "consoles controllers quests speedruns headsets shooters puzzles mods arcades keyboards",
    "travel": "flights hostels beaches luggage islands cruises maps trains tickets passports",
    "fashion": "dresses denim sneakers jackets scarves handbags linen boots knitwear sunglasses",
    "music": "vinyl guitars concerts playlists drums albums festivals synths headsets choirs",
    "cooking": "recipes skillets sourdough spices knives noodles curries ovens beans pastry",
    "finance": "savings stocks mortgages pensions budgets dividends taxes bonds loans insurance",
    "fitness": "workouts protein squats yoga treadmills marathons dumbbells sneakers stretches rowing",
    "films": "trailers sequels thrillers cinemas comedies premieres westerns popcorn festivals documentaries",
    "gadgets": "phones laptops chargers tablets drones cameras keyboards routers earbuds smartwatches",
    "gardening": "seeds compost roses tomatoes shears bulbs mulch ferns greenhouses orchids",
    "parenting": "strollers toddlers nappies lullabies cribs lunchboxes playgrounds toys bibs puzzles",
    "pets": "puppies kittens leashes treats aquariums collars kennels parrots toys grooming",
    "cars": "engines hybrids tyres sedans roadtrips brakes chargers dashcams insurance convertibles",
}
_POST_PATTERNS = (
    "Spent the whole morning on {} and {}",
    "Anyone else into {} lately? Or {}?",
    "Hot take: {} over {}, every time",
    "A long thread about {}, with a detour into {}",
    "Came for the {}, stayed for the {}",
    "What I wish I had known about {} and {}",
)

TOPICS = tuple(_WORDS_BY_TOPIC)
WORDS = tuple(tuple(words.split()) for words in _WORDS_BY_TOPIC.values())
"""The words of each topic. Some belong to two, so a shared word is only evidence of a shared topic."""
POSTS = tuple(
    tuple(pattern.format(*pair) for pattern in _POST_PATTERNS for pair in permutations(words, 2)) for words in WORDS
)
"""The posts of each topic. Every topic has the same number."""
AD_PATTERNS = (
    "New in: {} and {}",
    "Everything you need for {} and {}",
    "Love {}? Try our {}",
    "This week only: {}, {} and more",
    "The last word in {} and {}",
)

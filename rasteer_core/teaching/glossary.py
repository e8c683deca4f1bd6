"""Every term, defined once. The tooltips, the lesson and the worksheet take them from here."""

GLOSSARY = {
    "prompt": "The text that a model is given to continue.",
    "token": "A piece of text that the model reads or writes in one go: a word, part of a word, or a few signs.",
    "logit": "The model's score for one token as the next: the higher, the likelier.",
    "embedding": "The list of numbers that stands for a token and its position when it enters the model.",
    "residual stream": "A running sum of numbers that every head and MLP adds to. The logits are read from it at "
    "the end.",
    "layer": "One of the stages, counted from 0, in which the model works on a list of numbers for each token. It is "
    "a row of heads, then one MLP.",
    "head": "One of the small parts in each layer that do the reading of earlier tokens. L9H10 is head 10 of layer 9.",
    "attention": "How a head shares its reading among the tokens so far. The shares sum to 100%.",
    "MLP": "A part that works on what has been gathered so far, and does not look back. MLP8 is that of layer 8.",
    "neuron": "One unit of an MLP. It adds a fixed vector, times its activation. L6N705 is neuron 705 of layer 6.",
    "bias": "A fixed vector that the model adds whatever the prompt.",
    "norm": "A step that rescales the residual stream to a standard size before it is read.",
    "component": "A head (L9H10: layer 9, head 10) or a neuron (L6N705), counted from 0.",
    "logit lens": "Reading logits from one part's output alone, or from the sum so far, to see which tokens it "
    "points to.",
    "depth": "How many parentheses are still open. Prompts of depth 3 are also called 3-paren.",
    "sub-task": "One kind of prompt in a task. In 3-paren, three parentheses are open.",
    "candidates": "The tokens that are the answer to some prompt of the task.",
    "split": "The prompts are in three sets: train to score components, dev to choose settings, and test to report.",
    "test prompts": "Prompts that are kept for measuring, and that nothing is chosen or tuned on.",
    "scan": "Reading every component through the logit lens on all the training prompts.",
    "accuracy": "For a component, the share of prompts where its lens puts the answer above every other candidate. "
    "For the model, the share that it gets right.",
    "top-1": "The model is right when its likeliest token, of all, is the answer.",
    "forced choice": "The model is right when it prefers a right answer to every wrong one that the row offers.",
    "gate": "Count a prompt only if the best candidate is also among the component's top 100 tokens.",
    "accuracy threshold": "The accuracy at which a component counts as reliable on a sub-task.",
    "reliable": "A part is reliable on one kind of prompt if, read alone, it points to the right answer on most of "
    "them: 70%, unless you change that. The answer must beat the other answers, and be among its 100 highest tokens.",
    "generality": "The number of sub-tasks on which a component is reliable.",
    "sound": "Reliable on two or more sub-tasks.",
    "specialist": "Reliable on exactly one sub-task.",
    "unreliable": "Reliable on no sub-task.",
    "promotion threshold τ": "A component promotes a token whose lens logit is at least τ times its highest.",
    "recall": "How often a component promotes a sub-task's answer when that is the answer.",
    "precision": "How much of a component's promotion of an answer falls on the prompts where it is right.",
    "F1": "One score that is high only if precision and recall both are: their harmonic mean.",
    "metric": "What orders components that are reliable on equally many sub-tasks: F1, recall or precision.",
    "expected token": "The answer that the prompt calls for: inferred from its open brackets, or given by you.",
    "rival": "The token that the right one is measured against: the likeliest other, unless you choose one.",
    "margin": "One token's logit minus another's, so above 0 the model prefers the first. Unless two are named, it is "
    "the right token's lead over its closest competitor.",
    "direct effect": "What a component itself writes to the margin. Direct effects sum to the margin, but do not say "
    "what turning a component up would do.",
    "source": "The share of a head's direct effect that it read from one token.",
    "sensitivity": "How fast the margin changes as a component is turned up, with all that later layers make of it.",
    "total effect": "How much of the margin is lost when the component is removed and the model is run again.",
    "counterfactual": "An altered twin of the real prompt, which calls for another answer.",
    "edge": "One connection: what one part writes, as one later part reads it. To cut it is to give that reader "
    "what it would have got from a twin prompt with another answer.",
    "query, key and value": "A head's three inputs: what it looks for, what each token offers, and what it takes "
    "from the tokens that match.",
    "route": "All that one token reads from an earlier one, in any layer. To cut it is to send what the "
    "counterfactual would. To block it is to stop the later token from looking there at all.",
    "circuit": "A set of edges that does the job nearly as the whole model does, when all the others are cut.",
    "faithfulness": "The share of the behaviour that some edges keep when all others are cut: 0% is the margin on the "
    "counterfactuals, and 100% that on the prompts. From 80% to 120% is faithful.",
    "patching": "How much of the margin is lost when a component takes the value that it has on the counterfactual.",
    "pathways": "On the left, how the component's direct effect changes as earlier ones are turned up. On the right, "
    "how later direct effects change when it is multiplied by 1.5. An MLP opens its largest neuron.",
    "overshadowed": "The model is wrong, and turning up its most reliable heads makes it right.",
    "rescue": "The rescue is the first of up to five ways of turning up the reliable heads that makes the model right.",
    "culprits": "The culprits are the fewest heads of most negative sensitivity that make it right by 0.1 or more when "
    "they are halved.",
    "late": "The model closes too few at first, and the rest in a later token. The code still works.",
    "line": "What the model writes if it goes on, to the end of the statement.",
    "static projection": "A neuron's output vector read through the lens, whatever the prompt.",
    "dual-sign": "A neuron that promotes one candidate when its activation is positive and another when negative.",
    "separation": "How far the prompt moves the margin: half the gap between the average margins on two kinds of "
    "prompt. It is what the model knows.",
    "prior": "The model's lean towards one of two answers, the same on both kinds of prompt: the midpoint of "
    "their average margins.",
    "AUC": "Draw one prompt of each kind: it is the chance that their margins are in the right order. 1 is perfect, "
    "and 0.5 is guessing.",
    "outweighed": "The model tells the two kinds of prompt apart, and would be right more often without its prior.",
    "carries": "A head carries the separation that is lost when we freeze it, so that at the last token it gives "
    "its average output whatever the prompt.",
    "probe": "A small, simple model that we train to read something from one layer. It shows what is there to be "
    "read, and not what the model uses.",
    "read-out": "The model's last step, which turns the last token's numbers into logits. The field calls it the "
    "unembedding. A fitted read-out changes only this step.",
    "decoy": "A parenthesis inside a string or a comment, where it opens and closes nothing.",
    "factor": "Something that a task's prompts differ in, such as depth. A file's extra columns are factors.",
    "steering": "Turning some parts of the model up or down while it runs. Unsteered is the model as it came.",
    "plan": "A scale for each of some components. 1 changes nothing, and 0 removes the component.",
    "top-k": "How many are steered, counting from the top of the ranking.",
    "scale": "The number by which a steered part's output is multiplied. 1 changes nothing.",
    "token bias": "A fixed number that is added to one token's logit, whatever the prompt.",
    "fitted plan": "A scale for each head, or token biases, learned from example prompts. It is our extension of "
    "the paper's method.",
    "guard": "Steer only where a bracket check finds that the model is about to close too many or too few.",
    "control": "A simpler change to compare with. If it does as well, the method has shown nothing special.",
    "random control": "As many components, drawn at random, at the same scales. A real gain must beat it.",
    "perplexity": "How surprised the model is by ordinary text, so a rise means that it has got worse at other things.",
    "95% interval": "The range of true accuracies that the measured prompts leave plausible (Wilson's interval).",
    "BOS": "A beginning-of-text token, put before every prompt if the tokenizer has one. Results depend on it.",
    "dtype": "How the weights are kept. bfloat16 and int8 save memory, but their rounding can flip thin margins.",
}
# The lesson gives only each first sentence, which needs no term from a later step.
GISTS = {term: meaning.partition(". ")[0].removesuffix(".") + "." for term, meaning in GLOSSARY.items()}

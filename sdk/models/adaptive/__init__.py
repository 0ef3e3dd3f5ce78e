"""The default policy and head, which work with any backbone, embedding width and class count.

No learned weight reads an embedding or a one-hot label. The networks read only similarities and
quantities derived from them. Tensor shapes use these letters:

    V views   D view width   k subspace dimensions
    n landmarks   q queries   m candidates
    L labelled images + 1   C classes + 1

The extra labelled image and the extra class, both at index 0, are zero padding. They keep every tensor
non-empty before the first label, and the null class is trained to mean "none of the labelled classes".
In `classifiers`, `ensemble` and `retrieval`, L and C do not count the padding.
"""
